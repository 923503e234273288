#include "data/text/tokenizers/merge_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <queue>

namespace prefopt {
namespace {

/// The most symbols for which rescanning for the best merge is quicker than a priority queue.
constexpr size_t kShortWord = 32;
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

}  // namespace

MergeTable::MergeTable(size_t count) : slots_(std::bit_ceil(2 * count + 1)) {}

size_t MergeTable::slot_of(Token left, Token right) const {
  const uint64_t pair = pair_key(left, right);
  const size_t mask = slots_.size() - 1;
  size_t slot = (pair * 0x9E3779B97F4A7C15 >> 32) & mask;
  while (slots_[slot].rank != kNoRank && slots_[slot].pair != pair) slot = (slot + 1) & mask;
  return slot;
}

void MergeTable::add(Token left, Token right, Token result) {
  slots_[slot_of(left, right)] = {pair_key(left, right), next_rank_++, result};
}

void MergeTable::apply(TokenSpan symbols, Tokens& tokens) const {
  if (symbols.size() > kShortWord) {
    apply_by_queue({symbols.begin(), symbols.end()}, tokens);
  } else if (!symbols.empty()) {
    apply_by_scanning(symbols, tokens);
  }
}

void MergeTable::apply_by_scanning(TokenSpan symbols, Tokens& tokens) const {
  struct Symbol {
    Token id;
    int32_t rank;  ///< the rank of this symbol's merge with the next
    Token result;
  };
  std::array<Symbol, kShortWord> word;
  size_t size = symbols.size();
  const auto look_up = [&](size_t at) {
    const Merge merge = at + 1 < size ? slots_[slot_of(word[at].id, word[at + 1].id)] : Merge();
    word[at].rank = merge.rank;
    word[at].result = merge.result;
  };
  for (size_t at = 0; at < size; ++at) word[at].id = symbols[at];
  for (size_t at = 0; at < size; ++at) look_up(at);
  for (;;) {
    size_t best = 0;
    for (size_t at = 1; at < size; ++at) best = word[at].rank < word[best].rank ? at : best;
    if (word[best].rank == kNoRank) break;
    word[best].id = word[best].result;
    --size;
    for (size_t at = best + 1; at < size; ++at) word[at] = word[at + 1];
    look_up(best);
    if (best > 0) look_up(best - 1);
  }
  for (size_t at = 0; at < size; ++at) tokens.push_back(word[at].id);
}

void MergeTable::apply_by_queue(Tokens symbols, Tokens& tokens) const {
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
    const Merge& merge = slots_[slot_of(symbols[at], right)];
    if (merge.rank != kNoRank) queue.push({merge.rank, at, symbols[at], right, merge.result});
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
