#include "model/ops/recurrent/state_cache.h"

#include <ATen/ops/cat.h>

namespace prefopt::ops {

CachedRecurrence::CachedRecurrence(Kernels kernels, std::vector<DeltaSegment> texts, int64_t taps,
                                   Upload& lists)
    : kernels_(kernels), texts_(std::move(texts)) {
  const int64_t earlier = taps - 1, first_new = std::ssize(texts_) * earlier;
  const int64_t all = first_new + texts_.back().begin + texts_.back().length;
  std::vector<int64_t> sources, targets, latest, previous(all, all);
  for (int64_t number = 0; DeltaSegment& text : texts_) {
    const auto place_of = [&](int64_t input) {
      return input < earlier ? number * earlier + input : first_new + text.begin + input - earlier;
    };
    for (int64_t input = 1; input < earlier + text.length; ++input)
      previous[place_of(input)] = place_of(input - 1);
    for (int64_t input = 0; input < earlier; ++input) latest.push_back(place_of(text.length + input));
    sources.push_back(text.source);
    targets.push_back(text.target);
    text.forward_order = number++;
  }
  segments_ = lists.add(texts_);
  sources_ = lists.add(sources);
  targets_ = lists.add(targets);
  previous_ = lists.add(previous);
  latest_ = lists.add(latest);
}

at::Tensor CachedRecurrence::convolution(const at::Tensor& x, const at::Tensor& weight,
                                         const at::Tensor& recent, Activation activation) const {
  const at::Tensor inputs = at::cat({recent.index_select(0, sources_).flatten(0, 1), x});
  recent.index_copy_(0, targets_,
                     inputs.index_select(0, latest_).view({targets_.size(0), recent.size(1), x.size(1)}));
  return ops::convolution(kernels_, inputs, weight, previous_, activation).slice(0, latest_.size(0));
}

}  // namespace prefopt::ops
