#include "data/text/tokenizers/added_tokens.h"

#include <utf8proc.h>

#include "base/error.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

/// Whether `code` matches Unicode's `\w`: letters, marks, digits, connectors and the two joiners.
bool is_word_character(char32_t code) {
  if (code == 0x200C || code == 0x200D) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  if (token.content.empty()) return;
  constexpr size_t kLongestToken = 1024;
  constexpr size_t kMostNodes = 2'000'000;
  if (token.content.size() > kLongestToken)
    throw InputError("the added token \"{}\" is longer than the limit of {} bytes", excerpt(token.content),
                     kLongestToken);
  if (trie_.size() > kMostNodes)
    throw InputError("the added tokens have more than the limit of {} bytes", kMostNodes);
  size_t node = 0;
  for (const char byte : token.content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  trie_[node].token = std::move(token);
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  const Node* node = trie_.data();
  for (const char byte : text) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->token) longest = &*node->token;
  }
  return longest;
}

std::vector<AddedTokens::Part> AddedTokens::split(std::string_view text, std::string_view escape) const {
  std::vector<Part> parts;
  size_t taken = 0;
  for (size_t at = 0; at < text.size();) {
    if (!escape.empty() && text.substr(at).starts_with(escape)) {
      at += escape.size() + 1;
      continue;
    }
    const AddedToken* token = longest_at_start(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(0, at);
    at += token->content.size();
    const std::string_view after = text.substr(at);
    if (token->single_word && ((!before.empty() && is_word_character(last_character(before).code)) ||
                               (!after.empty() && is_word_character(first_character(after).code)))) {
      continue;
    }
    std::string_view between = before.substr(std::min(taken, before.size()));
    if (token->strip_left) between = trim_end(between);
    if (!between.empty()) parts.push_back({between, std::nullopt});
    parts.push_back({token->content, token->id});
    taken = text.size() - (token->strip_right ? trim_start(after) : after).size();
  }
  if (taken < text.size()) parts.push_back({text.substr(taken), std::nullopt});
  return parts;
}

bool AddedTokens::occur_in(std::string_view text) const {
  while (!text.empty() && longest_at_start(text) == nullptr) text.remove_prefix(1);
  return !text.empty();
}

std::string AddedTokens::escaped(std::string_view text, std::string_view escape) const {
  std::string marked;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (longest_at_start(text) != nullptr) marked += escape;
    marked += text.front();
  }
  return marked;
}

}  // namespace prefopt
