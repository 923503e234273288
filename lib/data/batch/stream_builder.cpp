#include "data/batch/stream_builder.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"

namespace prefopt {
namespace {

std::vector<Segment> segments_of(std::span<const TokenTrie::Edge> edges) {
  std::vector<Segment> segments;
  for (int64_t begin = 0; const TokenTrie::Edge& edge : edges) {
    segments.push_back({begin, std::ssize(edge.tokens), edge.parent});
    begin += std::ssize(edge.tokens);
  }
  return segments;
}

int64_t last_number(const TokenRange& range) { return range.begin + range.length - 1; }

}  // namespace

int64_t StreamBuilder::add(const Example& example) {
  const int64_t earlier = trie_.size();
  int64_t found = 0;
  const auto extend = [&](TokenTrie::Place place, TokenSpan tokens) {
    path_.clear();
    place = trie_.extend(place, tokens, path_);
    prediction_of_.resize(trie_.size(), -1);
    for (const TokenRange& range : path_) found += range.begin < earlier ? range.length : 0;
    return place;
  };

  const int64_t first_cell = stream_.first_cells.back();
  teacher_row_ = example.teacher_row;
  TokenTrie::Place prompt = 0;
  int64_t last_of_prompt = 0;
  for (int64_t column = 1; const Answer& answer : example.answers) {
    if (!collator_.share_prefix || (column == 1 && (shape_.examples == 0 || example.unit != unit_)))
      root_ = trie_.add_root();
    if (!collator_.share_prefix || column == 1) {
      prompt = extend(root_, example.prompt);
      last_of_prompt = last_number(path_.back());
    }
    if (column == 1 && collator_.score_prompt) {
      // Nothing predicts a text's first token.
      const int64_t first = path_[0].begin;
      path_[0] = {first + 1, path_[0].length - 1};
      score(example.prompt.subspan(1), first, path_, first_cell);
    }
    extend(prompt, answer);
    if (collator_.has_reward_head) {
      const int64_t last = path_.empty() ? last_of_prompt : last_number(path_.back());
      add_term(last, last, 0, 1, first_cell + column);
    } else {
      score(answer, last_of_prompt, path_, first_cell + column);
    }
    ++column;
  }
  unit_ = example.unit;
  ++shape_.examples;
  shape_.answers = std::max(shape_.answers, std::ssize(example.answers));
  if (!only_measures_) add_loss_inputs(example);
  return std::min(found, earlier);
}

void StreamBuilder::score(const Answer& answer, int64_t before, Path path, int64_t cell) {
  for (size_t index = 0; const TokenRange& range : path) {
    for (int64_t number = range.begin; number <= last_number(range); before = number++, ++index) {
      const double weight = answer.weights.empty() ? 1 : answer.weights[index];
      if (weight == 0) continue;
      add_term(number, before, answer[index], weight, cell,
               answer.columns.empty() ? TokenColumns() : answer.columns[index]);
    }
  }
}

void StreamBuilder::add_term(int64_t predicted, int64_t input, Token target, double weight, int64_t cell,
                             const TokenColumns& columns) {
  const bool is_new = prediction_of_[predicted] < 0;
  if (is_new) prediction_of_[predicted] = shape_.scored++;
  ++shape_.terms;
  if (only_measures_) return;
  if (is_new) {
    stream_.scored_tokens.push_back(input);
    stream_.targets.push_back(target);
    stream_.teacher_rows.push_back(teacher_row_);
  }
  ++teacher_row_;
  stream_.predictions.push_back(prediction_of_[predicted]);
  stream_.token_weights.push_back(weight);
  stream_.token_columns.push_back(columns);
  stream_.cells.push_back(cell);
}

void StreamBuilder::add_loss_inputs(const Example& example) {
  const int64_t first_cell = stream_.first_cells.back();
  const int64_t end_cell = stream_.first_cells.emplace_back(first_cell + 1 + std::ssize(example.answers));
  stream_.references.resize(end_cell);
  std::ranges::copy(example.reference_logps, stream_.references.begin() + first_cell + 1);
  stream_.labels.resize(end_cell, NAN);
  stream_.owners.push_back(0);
  stream_.counts.push_back(collator_.score_prompt ? static_cast<double>(example.prompt.size() - 1) : 0);
  for (const Answer& answer : example.answers) {
    const int64_t owner = std::max<int64_t>(stream_.owners.back() + (answer.continues ? 0 : 1), 1);
    stream_.owners.push_back(owner);
    stream_.labels[first_cell + owner] = answer.label;
    stream_.counts.push_back(static_cast<double>(answer.scored));
  }
  stream_.row_weights.push_back(example.facts.weight);
  stream_.margins.push_back(example.facts.margin);
  stream_.baselines.push_back(example.baseline);
}

int64_t StreamBuilder::cost() const {
  return tokens() + std::llround(collator_.head_cost * static_cast<double>(shape_.scored));
}

std::vector<Sequence> StreamBuilder::sequences() const {
  return sequences_of(segments_of(trie_.depth_first(collator_.has_reward_head)));
}

Shape StreamBuilder::shape() const {
  const std::vector<Sequence> all = sequences();
  Shape shape = attention_shape(all, find_trunks(all, collator_.least_trunk));
  for (const auto size : {&Shape::scored, &Shape::terms, &Shape::examples, &Shape::answers})
    shape.*size = shape_.*size;
  return shape;
}

Stream StreamBuilder::build(uint64_t salt) && {
  const std::vector<TokenTrie::Edge> edges = trie_.depth_first(collator_.has_reward_head);
  stream_.segments = segments_of(edges);
  stream_.temperature = collator_.temperature;
  stream_.trunks = find_trunks(sequences_of(stream_.segments), collator_.least_trunk);

  std::vector<int64_t> place_of(trie_.size());
  std::vector<std::pair<uint64_t, int64_t>> ends;  // the text's hash and length at each edge's end
  for (const auto& [tokens, first_number, parent] : edges) {
    auto [hash, position] = parent == Segment::kNoParent ? std::pair(salt, int64_t{0}) : ends[parent];
    for (int64_t number = first_number; const Token token : tokens) {
      hash = Random(hash, token).next();
      place_of[number++] = std::ssize(stream_.tokens);
      stream_.tokens.push_back(token);
      stream_.positions.push_back(position++);
      stream_.dropout_keys.push_back(static_cast<uint32_t>(hash));
    }
    ends.emplace_back(hash, position);
  }
  for (int64_t& input : stream_.scored_tokens) input = place_of[input];
  return std::move(stream_);
}

}  // namespace prefopt
