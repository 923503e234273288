#include "model/flops.h"

#include <functional>

#include "base/arithmetic.h"
#include "data/batch/stream_builder.h"

namespace prefopt {
namespace {

template <class Count>
int64_t sum_over_sublayers(const ModelSpec& spec, const Count& count) {
  int64_t sum = 0;
  for (const Layer& layer : spec.layers) {
    for (const Layer::Branch& branch : layer.branches) sum += count(*branch.sublayer);
  }
  return sum;
}

int64_t weight_macs(const ModelSpec& spec) {
  return sum_over_sublayers(spec, std::mem_fn(&Sublayer::weight_macs));
}

}  // namespace

double training_flops(const ModelSpec& spec, BatchView batch, bool score_prompt, int64_t adapter_size) {
  const auto mixing_macs = [&](int64_t length) {
    return static_cast<double>(
        sum_over_sublayers(spec, [&](const Sublayer& sublayer) { return sublayer.mixing_macs(length); }));
  };
  const Collator collator = spec.head.fit({.score_prompt = score_prompt});
  const StreamBuilder builder(collator, collator.arrange(batch));
  const Shape shape = builder.shape();
  double mixing = 0;
  for (const Sequence& sequence : builder.sequences())
    mixing += mixing_macs(sequence.prefix_length() + sequence.length) - mixing_macs(sequence.prefix_length());
  const auto product = [](int64_t count, int64_t each) {
    return static_cast<double>(count) * static_cast<double>(each);
  };
  const double own =
      product(shape.tokens, weight_macs(spec)) + product(shape.scored, spec.head.weight_macs());
  const double rest = mixing + product(shape.tokens, adapter_size);
  // Two operations for each multiply-add: once forward, and backward once for each factor's gradient.
  return (adapter_size > 0 ? 4 : 6) * own + 6 * rest;
}

double head_cost(const ModelSpec& spec) { return ratio(spec.head.weight_macs(), weight_macs(spec)); }

}  // namespace prefopt
