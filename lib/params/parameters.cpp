#include "params/parameters.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/normal.h>
#include <ATen/ops/zeros.h>
#include <sys/mman.h>

#include <new>

namespace prefopt {

at::Tensor flat_zeros(int64_t size, const at::TensorOptions& options) {
  if (!options.device().is_cpu()) return at::zeros({size}, options);
  const size_t bytes = size * options.dtype().itemsize();
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  // Faulting gigabytes in by 4 kB pages takes seconds. The advice may be refused, which only costs that time.
  ::madvise(memory, bytes, MADV_HUGEPAGE);
  return at::from_blob(memory, {size}, [bytes](void* mapped) { ::munmap(mapped, bytes); }, options);
}

Parameters::Parameters(Layout layout, const at::TensorOptions& arithmetic, Use use, ShardSpec sharding)
    : layout_(std::move(layout)), partition_(layout_.size(), sharding) {
  if (use == Use::frozen) {
    values_ = flat_zeros(partition_.size(), arithmetic);
    return;
  }
  gradients_ = flat_zeros(partition_.size(), arithmetic.dtype(at::kFloat));
  if (arithmetic.dtype() != at::kFloat) copy_ = flat_zeros(partition_.size(), arithmetic);
  values_ = flat_zeros(copy_.defined() ? partition_.shard_size() : partition_.size(), gradients_.options());
}

void Parameters::enable_per_sample_gradients(int64_t units) {
  per_sample_gradients_ = flat_zeros(units * partition_.size(), gradients_.options()).view({units, -1});
}

void Parameters::assign(const Parameter& parameter,
                        const std::function<void(const at::Tensor&)>& fill) const {
  const bool is_whole = partition_.is_whole(values_);
  const at::Tensor filled = is_whole ? master(parameter) : values_.new_empty(parameter.shape);
  fill(filled);
  const at::Tensor flat = filled.view(-1);
  if (copy_.defined()) copy_.narrow(0, parameter.offset, parameter.size()).copy_(flat);
  if (is_whole) return;
  for (const Slice& slice : partition_.owned(parameter.offset, parameter.offset + parameter.size()))
    partition_.view(values_, slice).copy_(flat.narrow(0, slice.begin - parameter.offset, slice.size));
}

at::Tensor Parameters::master(const Parameter& parameter) const {
  TORCH_CHECK(partition_.is_whole(values_), "the master weights are sharded");
  return values_.narrow(0, parameter.offset, parameter.size()).view(parameter.shape);
}

Weight Parameters::joined(const std::string& first, const std::string& last) const {
  const Parameter* begin = layout_.find(first);
  const Parameter* end = layout_.find(last);
  if (begin == nullptr || end == nullptr) return {};
  std::vector<int64_t> shape = begin->shape;
  shape[0] = -1;
  const auto view = [&](const at::Tensor& flat) {
    return flat.slice(0, begin->offset, end->offset + end->size()).view(shape);
  };
  if (per_sample_gradients_.defined())
    return {view(working()), view(per_sample_gradients_[0]), per_sample_gradients_.stride(0)};
  return {view(working()), gradients_.defined() ? view(gradients_) : gradients_};
}

void Parameters::randomize(double deviation, uint64_t seed, double neutral_norm) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Parameter& parameter : layout_.parameters()) {
    assign(parameter, [&](const at::Tensor& value) {
      if (parameter.kind == Parameter::Kind::matrix) {
        value.copy_(at::normal(0, deviation, parameter.shape, generator));  // drawn on the CPU for any device
      } else if (parameter.starts_at_one) {
        value.fill_(1);
      } else {
        value.fill_(parameter.kind == Parameter::Kind::norm ? neutral_norm : 0);
      }
    });
  }
}

}  // namespace prefopt
