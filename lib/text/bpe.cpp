#include "text/bpe.h"

#include <algorithm>
#include <queue>

#include "base/unicode.h"
#include "text/alphabet.h"

namespace prefopt {
namespace {

constexpr Token kMergedAway = -1;

uint64_t pair_key(Token left, Token right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

/// A merge that was possible when it was queued; it is stale if either side has changed since.
struct Candidate {
  int32_t rank;
  int32_t at;
  Token left;
  Token right;
  Token result;

  bool operator>(const Candidate& other) const {
    return std::pair(rank, at) > std::pair(other.rank, other.at);
  }
};

void refuse_unsupported(const LargeJson& spec) {
  const auto type = member_or<std::string>(spec, "type", spec.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") throw InputError("the tokenizer model {} is not supported (supported: BPE)", type);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member_or<std::string>(spec, key, "").empty()) throw InputError("BPE with {} is not supported", key);
  }
  if (member_or(spec, "dropout", 0.0) != 0)
    throw InputError("BPE with dropout is not supported; set it to null");
}

}  // namespace

Token checked_token(const LargeJson& id) {
  if (!id.is_number_integer() || id.get<int64_t>() < 0 || id.get<int64_t>() >= kMaxVocabulary)
    throw InputError("the token id {} is not a whole number from 0 to {}", excerpt(id.dump()),
                     kMaxVocabulary - 1);
  return id.get<Token>();
}

Bpe::Bpe(const LargeJson& spec)
    : fuse_unknown_(member_or(spec, "fuse_unk", false)),
      ignore_merges_(member_or(spec, "ignore_merges", false)) {
  refuse_unsupported(spec);
  const LargeJson& vocabulary = spec.at("vocab");
  ids_.reserve(vocabulary.size());
  for (const auto& [piece, number] : vocabulary.items()) {
    const Token id = checked_token(number);
    ids_.emplace(piece, id);
    pieces_.resize(std::max<size_t>(pieces_.size(), id + 1));
    pieces_[id] = piece;
  }
  read_merges(spec.at("merges"));
  if (const auto name = member_or<std::string>(spec, "unk_token", ""); !name.empty()) {
    unknown_ = find(name);
    if (!unknown_) throw InputError("the unk_token \"{}\" is not in the vocabulary", excerpt(name));
  }
  if (member_or(spec, "byte_fallback", false)) {
    for (size_t byte = 0; byte < byte_fallback_.size(); ++byte)
      byte_fallback_[byte] = find(byte_token_name(byte));
  }
}

void Bpe::read_merges(const LargeJson& merges) {
  merges_.reserve(merges.size());
  int32_t rank = 0;
  for (const LargeJson& merge : merges) {
    std::string left = (merge.is_array() ? merge.at(0) : merge).get<std::string>();
    std::string right;
    if (merge.is_array()) {
      right = merge.at(1).get<std::string>();
    } else if (const size_t space = left.find(' '); space != std::string::npos) {
      right = left.substr(space + 1);
      left.resize(space);
    }
    const auto a = find(left);
    const auto b = find(right);
    const auto result = find(left + right);
    if (!a || !b || !result)
      throw InputError("the merge {} uses a token that is not in the vocabulary", excerpt(merge.dump()));
    merges_[pair_key(*a, *b)] = {rank++, *result};
  }
}

std::optional<Token> Bpe::find(std::string_view piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Bpe::piece(Token id) const {
  return static_cast<size_t>(id) < pieces_.size() ? std::string_view(pieces_[id]) : std::string_view();
}

Tokens Bpe::characters_of(std::string_view word) const {
  Tokens symbols;
  bool after_unknown = false;
  for (size_t bytes = 0; !word.empty(); word.remove_prefix(bytes)) {
    bytes = first_character(word).bytes;
    const std::string_view character = word.substr(0, bytes);
    const bool fuses = std::exchange(after_unknown, false) && fuse_unknown_;
    if (const auto id = find(character)) {
      symbols.push_back(*id);
    } else if (std::ranges::all_of(character,
                                   [&](unsigned char byte) { return byte_fallback_[byte].has_value(); })) {
      for (const unsigned char byte : character) symbols.push_back(byte_fallback_[byte].value_or(0));
    } else if (unknown_) {
      if (!fuses) symbols.push_back(*unknown_);
      after_unknown = true;
    }
  }
  return symbols;
}

void Bpe::encode(std::string_view word, Tokens& tokens) const {
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }
  Tokens symbols = characters_of(word);
  const auto size = static_cast<int32_t>(symbols.size());
  struct Links {
    int32_t previous;
    int32_t next;
  };
  std::vector<Links> links(size);
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto consider = [&](int32_t at) {
    if (at < 0 || links[at].next == size) return;
    const Token right = symbols[links[at].next];
    const auto merge = merges_.find(pair_key(symbols[at], right));
    if (merge != merges_.end())
      queue.push({merge->second.rank, at, symbols[at], right, merge->second.result});
  };
  for (int32_t at = 0; at < size; ++at) {
    links[at] = {at - 1, at + 1};
    consider(at);
  }
  while (!queue.empty()) {
    const Candidate merge = queue.top();
    queue.pop();
    const int32_t right = links[merge.at].next;
    if (symbols[merge.at] != merge.left || right == size || symbols[right] != merge.right) continue;
    symbols[merge.at] = merge.result;
    symbols[right] = kMergedAway;
    links[merge.at].next = links[right].next;
    if (links[right].next < size) links[links[right].next].previous = merge.at;
    consider(links[merge.at].previous);
    consider(merge.at);
  }
  std::ranges::remove_copy(symbols, std::back_inserter(tokens), kMergedAway);
}

}  // namespace prefopt
