#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text/token.h"

namespace prefopt {

/// A token that is matched in the text before the vocabulary sees it.
struct AddedToken {
  std::string content;
  Token id = 0;
  bool single_word = false;
  bool strip_left = false;   ///< takes the white space before it
  bool strip_right = false;  ///< takes the white space after it
  bool special = false;      ///< a control token, such as the end of a turn
  bool normalized = false;   ///< is matched in the text as the normaliser leaves it
};

/// Finds added tokens, leftmost and then longest.
class AddedTokens {
 public:
  /// An added token, or the text between two of them.
  struct Part {
    std::string_view text;
    std::optional<Token> id;
  };

  void add(AddedToken token);
  /// Splits `text` at added tokens. No token starts within or right after `escape`, which stays in the parts.
  [[nodiscard]] std::vector<Part> split(std::string_view text, std::string_view escape = {}) const;
  /// Whether a token starts anywhere in the text.
  [[nodiscard]] bool occur_in(std::string_view text) const;
  /// The text with `escape` before each place where a token starts.
  [[nodiscard]] std::string escaped(std::string_view text, std::string_view escape) const;

 private:
  struct Node {
    std::map<char, size_t> children;
    std::optional<AddedToken> token;
  };

  [[nodiscard]] const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<Node> trie_{1};
};

}  // namespace prefopt
