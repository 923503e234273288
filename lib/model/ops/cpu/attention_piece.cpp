#include "model/ops/cpu/attention_piece.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "base/arithmetic.h"

namespace prefopt::ops::cpu {
namespace {

constexpr int64_t kNoToken = -1;

/// Cuts the tokens into tiles, and finds the keys that each tile sees.
AttentionPiece make_piece(TokenRange tokens, std::span<const int64_t> parents,
                          std::span<const int64_t> positions, int64_t window) {
  const int64_t ancestors = positions[tokens.begin];
  AttentionPiece piece{std::vector<int64_t>(ancestors + tokens.length)};
  for (int64_t token = parents[tokens.begin]; token != kNoToken; token = parents[token])
    piece.key_tokens[positions[token]] = token;
  std::iota(piece.key_tokens.begin() + ancestors, piece.key_tokens.end(), tokens.begin);

  std::vector<int64_t> path(ancestors);  // the key at each position of the text so far
  std::iota(path.begin(), path.end(), 0);
  for (int64_t first = 0; first < tokens.length; first += kQueryTile) {
    const int64_t count = std::min(kQueryTile, tokens.length - first);
    const std::span<const int64_t> own = positions.subspan(tokens.begin + first, count);
    AttentionPiece::Tile tile{{tokens.begin + first, count}, std::ranges::max(own)};
    const auto see = [&](int64_t key, int64_t length) {
      if (tile.keys.empty() || tile.keys.back().begin + tile.keys.back().length != key)
        tile.keys.push_back({key, 0});
      tile.keys.back().length += length;
      piece.cost += length;
    };
    // Depth first, an earlier token that any of the queries sees is an ancestor of the first.
    const int64_t reach = window > 0 ? std::max<int64_t>(std::ranges::min(own) + 1 - window, 0) : 0;
    for (int64_t position = reach; position < own[0]; ++position) see(path[position], 1);
    see(ancestors + first, count);
    for (int64_t key = ancestors + first; const int64_t position : own) {
      path.resize(position);
      path.push_back(key++);
    }
    piece.tiles.push_back(std::move(tile));
  }
  return piece;
}

}  // namespace

AttentionPlan::AttentionPlan(std::span<const Sequence> sequences, int64_t window) {
  std::vector<int64_t> parents;
  for (const auto& [begin, length, prefix] : sequences) {
    int64_t parent = prefix.empty() ? kNoToken : prefix.back().begin + prefix.back().length - 1;
    for (int64_t token = begin; token < begin + length; parent = token++) {
      parents.push_back(parent);
      positions.push_back(parent == kNoToken ? 0 : positions[parent] + 1);
    }
  }
  const int64_t tokens = std::ssize(parents);
  ends.resize(tokens);
  std::iota(ends.begin(), ends.end(), 1);
  for (int64_t token = tokens - 1; token >= 0; --token) {
    if (parents[token] == kNoToken) continue;
    int64_t& end = ends[parents[token]];
    end += ends[token] - token;
  }
  for (int64_t token = 0; token < tokens; ++token) {
    if (parents[token] != kNoToken && ends[token] > ends[parents[token]])
      throw std::logic_error("a stream is not laid out depth first");
  }

  // No piece joins two trees, so not even a NaN passes between privacy units. A piece is at least as long as
  // the prefix that it copies.
  constexpr int64_t kShortestPiece = 256;
  for (int64_t root = 0; root < tokens; root = ends[root]) {
    for (int64_t begin = root, end = root; begin < ends[root]; begin = end) {
      end = begin + round_up(std::max(kShortestPiece, positions[begin]), kQueryTile);
      if (end >= ends[root] || ends[root] - end < positions[end]) end = ends[root];
      pieces.push_back(make_piece({begin, end - begin}, parents, positions, window));
    }
  }
  std::ranges::stable_sort(pieces, std::greater(), &AttentionPiece::cost);
}

}  // namespace prefopt::ops::cpu
