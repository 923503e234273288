#include "data/stream/token_trie.h"

#include <algorithm>
#include <ranges>

namespace prefopt {
namespace {

int64_t matching_length(TokenSpan one, TokenSpan other) {
  const size_t most = std::min(one.size(), other.size());
  // Most edges match whole, and equal() is many times faster than mismatch().
  if (std::ranges::equal(one.first(most), other.first(most))) return static_cast<int64_t>(most);
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

}  // namespace

TokenTrie::Place TokenTrie::add_root() {
  nodes_.emplace_back();
  return roots_.emplace_back(nodes_.size() - 1);
}

TokenTrie::Place TokenTrie::extend(Place place, TokenSpan tokens, std::vector<TokenRange>& numbers) {
  while (!tokens.empty()) {
    const Place parent = place;
    const bool ends_in_leaf = !nodes_[parent].tokens.empty() && nodes_[parent].children.empty();
    const auto [child, is_new] = nodes_[parent].children.try_emplace(tokens[0], nodes_.size());
    place = child->second;
    if (is_new) {
      nodes_.push_back({tokens, size_});
      size_ += std::ssize(tokens);
      leaves_ += ends_in_leaf ? 0 : 1;
    } else if (const int64_t length = matching_length(nodes_[place].tokens, tokens);
               length < std::ssize(nodes_[place].tokens)) {
      place = split(place, length);
      nodes_[parent].children[tokens[0]] = place;
    }
    numbers.push_back({nodes_[place].first_number, std::ssize(nodes_[place].tokens)});
    tokens = tokens.subspan(nodes_[place].tokens.size());
  }
  return place;
}

TokenTrie::Place TokenTrie::split(Place place, int64_t length) {
  Node& lower = nodes_[place];
  Node upper{lower.tokens.first(length), lower.first_number, {{lower.tokens[length], place}}};
  lower.tokens = lower.tokens.subspan(length);
  lower.first_number += length;
  nodes_.push_back(std::move(upper));
  return nodes_.size() - 1;
}

std::vector<TokenTrie::Edge> TokenTrie::depth_first(bool with_leaves) const {
  std::vector<Edge> edges;
  std::vector<std::pair<Place, int64_t>> pending;
  for (const Place root : std::views::reverse(roots_)) pending.emplace_back(root, Segment::kNoParent);
  while (!pending.empty()) {
    auto [place, parent] = pending.back();
    pending.pop_back();
    const Node& node = nodes_[place];
    const int64_t length = std::ssize(node.tokens) - (node.children.empty() && !with_leaves ? 1 : 0);
    if (length > 0) {
      edges.push_back({node.tokens.first(length), node.first_number, parent});
      parent = std::ssize(edges) - 1;
    }
    for (const auto& child : std::views::reverse(node.children)) pending.emplace_back(child.second, parent);
  }
  return edges;
}

}  // namespace prefopt
