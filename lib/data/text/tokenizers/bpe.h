#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/json/json.h"
#include "data/text/tokenizers/merge_table.h"

namespace prefopt {

/// An id read from a tokenizer's file, checked against kMaxVocabulary.
Token checked_token(const LargeJson& id);

/// The byte-pair `model` of a `tokenizer.json`, which turns a word into tokens.
class Bpe {
 public:
  explicit Bpe(const LargeJson& spec);

  /// Appends the word's tokens, in O(n log n): without a pre-tokenizer a whole text is one word.
  void encode(std::string_view word, Tokens& tokens) const;

  [[nodiscard]] std::optional<Token> find(std::string_view piece) const;
  /// A token's spelling; empty for an id that the vocabulary does not have.
  [[nodiscard]] std::string_view piece(Token id) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void read_merges(const LargeJson& merges);
  [[nodiscard]] Tokens characters_of(std::string_view word) const;

  std::unordered_map<std::string, Token, Hash, std::equal_to<>> ids_;
  std::vector<std::string> pieces_;
  MergeTable merges_;
  /// The space mark's token, if no merge joins it to a word before it. Text can then be merged word by word.
  std::optional<Token> word_start_;
  std::array<std::optional<Token>, 0x180> early_characters_;  ///< by code point; covers the byte alphabet
  std::array<std::optional<Token>, 256> byte_fallback_;
  std::optional<Token> unknown_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace prefopt
