#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"
#include "data/text/tokenizers/added_tokens.h"

namespace prefopt {

/// The tokens of the text between added tokens, by whether it starts its whole text, and by its spelling.
/// Texts that share one of these, and have the same escape, tokenise the turns that they repeat only once.
using EncodedParts = std::map<std::pair<bool, std::string>, Tokens>;

/// Converts text to ids and back, by one of the two file formats. Safe to use from several threads.
class Vocabulary {
 public:
  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;
  virtual ~Vocabulary() = default;

  /// Tokenises valid UTF-8, recognising special tokens and adding none. A non-empty `escape` is removed
  /// wherever it occurs, and a token's spelling right after it stays plain text.
  [[nodiscard]] Tokens encode(std::string_view text, std::string_view escape, EncodedParts& known) const;
  /// The bytes of a token, which may be only part of a character.
  [[nodiscard]] virtual std::string bytes_of(Token id) const = 0;
  [[nodiscard]] virtual std::optional<Token> find(const std::string& token) const = 0;
  [[nodiscard]] bool is_added(Token id) const { return added_contents.contains(id); }

  /// The special tokens that the tokenizer puts around a plain text.
  Tokens prefix;
  Tokens suffix;
  AddedTokens special_tokens;                   ///< the added tokens that are special
  std::map<Token, std::string> added_contents;  ///< the text of each added token

 protected:
  /// Tokenises text that has none of `separators_`. `at_start` tells whether it begins the whole text.
  [[nodiscard]] virtual Tokens encode_part(std::string_view part, bool at_start,
                                           std::string_view escape) const = 0;

  AddedTokens separators_;  ///< the added tokens that are found before any normalising
};

/// The added tokens that the files beside a vocabulary state.
struct ConfiguredTokens {
  std::vector<AddedToken> listed;  ///< tokens that are given with ids, in id order
  std::vector<std::string> named;  ///< special tokens that are given by their text alone
};

/// Reads a `tokenizer.json`. As in transformers, a configured token that it lacks takes the next free id.
std::unique_ptr<Vocabulary> read_tokenizer_json(const fs::path& path,
                                                const ConfiguredTokens& configured = {});

/// Reads a `tokenizer.model`, which lists no special tokens. `config` is `tokenizer_config.json`.
std::unique_ptr<Vocabulary> read_sentencepiece(const fs::path& path, const Json& config,
                                               const ConfiguredTokens& configured);

/// Reads one entry of `added_tokens` or `added_tokens_decoder`.
template <class Document>
AddedToken read_added_token(const Document& entry, Token id) {
  return {entry.at("content").template get<std::string>(),
          id,
          member_or(entry, "single_word", false),
          member_or(entry, "lstrip", false),
          member_or(entry, "rstrip", false),
          member_or(entry, "special", false),
          member_or(entry, "normalized", false)};
}

}  // namespace prefopt
