#include "model/flops.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "data/repeats.h"
#include "data/stream.h"

namespace prefopt {
namespace {

/// Pairs of a query and a key in the first `length` positions of a sequence.
int64_t attended_pairs(int64_t length, int64_t window) {
  const int64_t growing = window > 0 ? std::min(length, window) : length;
  return growing * (growing + 1) / 2 + (length - growing) * window;
}

}  // namespace

double training_flops(const ModelSpec& spec, BatchView batch, bool score_prompt, int64_t adapter_size) {
  const int64_t sliding = std::ranges::count_if(spec.layers, &LayerSpec::slides);
  const auto over_layers = [&](int64_t length) {
    return sliding * attended_pairs(length, spec.window) +
           (spec.layer_count() - sliding) * attended_pairs(length, 0);
  };
  const Batch arranged = bring_prompts_together(batch);
  const Shape shape = Collator{.share_prefix = true, .score_prompt = score_prompt}.measure(arranged);
  int64_t attended = 0;
  for (Repeats repeats(true); const Example* example : arranged) {
    const std::vector<bool>& is_new = repeats.add(*example);
    const int64_t prompt = std::ssize(example->prompt);
    if (is_new[0]) attended += over_layers(prompt);
    for (size_t column = 1; const TokenSpan answer : example->answers) {
      if (is_new[column++]) attended += over_layers(prompt + std::ssize(answer) - 1) - over_layers(prompt);
    }
  }
  const auto product = [](int64_t count, int64_t each) {
    return static_cast<double>(count) * static_cast<double>(each);
  };
  const double own = product(shape.rows, spec.layer_count() * spec.layer_matrix_size()) +
                     product(shape.scored, spec.vocabulary * spec.hidden);
  const double rest = product(attended, 2 * spec.heads * spec.head_width) + product(shape.rows, adapter_size);
  // Two operations for each multiply-add: once forward, and backward once for each factor's gradient.
  return (adapter_size > 0 ? 4 : 6) * own + 6 * rest;
}

double head_cost(const ModelSpec& spec) {
  return ratio(spec.vocabulary * spec.hidden, spec.layer_count() * spec.layer_matrix_size());
}

}  // namespace prefopt
