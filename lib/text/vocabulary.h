#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/added_tokens.h"

namespace prefopt {

/// Text to ids and back, as one of the two file formats defines it. Safe to use from several threads.
class Vocabulary {
 public:
  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;
  virtual ~Vocabulary() = default;

  /// Of valid UTF-8. Recognises special tokens in the text, and adds none. `escape`, unless it is empty, is
  /// left out wherever it stands, and the spelling of a token after it stays text.
  [[nodiscard]] virtual Tokens encode(std::string_view text, std::string_view escape) const = 0;
  /// What a token stands for, which may be part of a character.
  [[nodiscard]] virtual std::string bytes_of(Token id) const = 0;
  [[nodiscard]] virtual std::optional<Token> find(const std::string& token) const = 0;
  [[nodiscard]] virtual bool is_added(Token id) const = 0;

  /// The special tokens that the tokenizer puts around a plain text.
  Tokens prefix;
  Tokens suffix;
  /// All the added tokens that are special.
  AddedTokens special_tokens;
};

/// The added tokens that the files beside a vocabulary state.
struct ConfiguredTokens {
  std::vector<AddedToken> listed;  ///< with ids, in their order
  std::vector<std::string> named;  ///< special tokens that are given by their text alone
};

/// As in transformers, a configured token that the file does not know takes the next free id.
std::unique_ptr<Vocabulary> read_tokenizer_json(const fs::path& path,
                                                const ConfiguredTokens& configured = {});

/// A `tokenizer.model` says nothing of special tokens. `config` is `tokenizer_config.json`.
std::unique_ptr<Vocabulary> read_sentencepiece(const fs::path& path, const Json& config,
                                               const ConfiguredTokens& configured);

/// One entry of `added_tokens` or `added_tokens_decoder`.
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
