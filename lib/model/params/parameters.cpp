#include "model/params/parameters.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <ranges>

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

Parameters::Parameters(const Layout& layout, const at::TensorOptions& arithmetic, Use use, ShardSpec sharding,
                       const QuantizedFormats& formats)
    : layout_(layout.placed(formats, static_cast<int64_t>(arithmetic.dtype().itemsize()),
                            sharding.block_multiple(), sharding.is_full)),
      partition_(layout_, sharding) {
  TORCH_CHECK(use == Use::frozen || formats.empty(), "quantised weights cannot be trained");
  // Parsing a large tokenizer leaves 100 MB of free heap, which no tensor can reuse.
  ::malloc_trim(0);
  const int64_t held = sharding.is_full ? partition_.shard_size() : partition_.size();
  if (use == Use::frozen) {
    values_ = flat_zeros(held, arithmetic);
  } else {
    gradients_ = flat_zeros(held, arithmetic.dtype(at::kFloat));
    if (arithmetic.dtype() != at::kFloat) copy_ = flat_zeros(held, arithmetic);
    values_ = copy_.defined() ? new_shard(partition_.shard_size(), at::kFloat)
                              : flat_zeros(held, gradients_.options());
  }
  for (const Parameter& parameter : layout_.parameters()) {
    if (parameter.is_on_host)
      on_host_ = at::empty(parameter.shape, arithmetic.device(at::kCPU).pinned_memory(values_.is_cuda()));
  }
  if (sharding.is_full) open_windows();
}

at::Tensor Parameters::new_shard(int64_t size, at::ScalarType type) const {
  return flat_zeros(
      size, at::TensorOptions(type).device(partition_.sharding().offloads ? at::kCPU : gradients_.device()));
}

void Parameters::open_windows() {
  const auto allocate = [&](int64_t size) {
    return Window{flat_zeros(size, working().options()),
                  gradients_.defined() ? flat_zeros(size, gradients_.options()) : at::Tensor()};
  };
  const std::array slots{allocate(layout_.largest_layer()), allocate(layout_.largest_layer())};
  windows_.resize(layout_.blocks());
  for (size_t block = 0; block < windows_.size(); ++block) {
    const int64_t size = layout_.block_size(block);
    const auto& [weights, gradients] = slots[block % 2];
    windows_[block] = is_resident(block)
                          ? allocate(size)
                          : Window{weights.narrow(0, 0, size),
                                   gradients.defined() ? gradients.narrow(0, 0, size) : gradients};
  }
}

size_t Parameters::block_at(int64_t element) const {
  return *std::ranges::partition_point(std::views::iota(size_t{0}, layout_.blocks()), [&](size_t block) {
    return layout_.block_offset(block + 1) <= element;
  });
}

Parameters::Window Parameters::view_of(int64_t begin, int64_t size) const {
  Window whole{working(), per_sample_gradients_.defined() ? per_sample_gradients_[0] : gradients_};
  if (!windows_.empty()) {
    const size_t block = block_at(begin);
    whole = windows_[block];
    begin -= layout_.block_offset(block);
  }
  return {whole.weights.narrow(0, begin, size),
          whole.gradients.defined() ? whole.gradients.narrow(0, begin, size) : at::Tensor()};
}

void Parameters::place(int64_t begin, const at::Tensor& flat) const {
  for (const at::Tensor& buffer : {values_, copy_}) {
    if (!buffer.defined()) continue;
    const int64_t end = begin + flat.numel();
    for (const Slice& slice : partition_.is_whole(buffer) ? std::vector{Slice{begin, flat.numel(), 0}}
                                                          : partition_.owned(begin, end))
      partition_.view(buffer, slice).copy_(flat.narrow(0, slice.begin - begin, slice.size));
  }
  if (!windows_.empty() && is_resident(block_at(begin))) view_of(begin, flat.numel()).weights.copy_(flat);
}

void Parameters::enable_per_sample_gradients(int64_t units) {
  per_sample_gradients_ = flat_zeros(units * partition_.size(), gradients_.options()).view({units, -1});
}

void Parameters::assign(const Parameter& parameter,
                        const std::function<void(const at::Tensor&)>& fill) const {
  if (parameter.is_on_host) {
    fill(on_host_);
    return;
  }
  if (parameter.format) {
    const at::Tensor values = at::empty(parameter.shape);
    fill(values);
    assign_codes(parameter, quantize_nf4(*parameter.format, values));
    return;
  }
  // Fill the parameter in place if possible, since it may take a large share of the memory.
  at::Tensor filled;
  if (partition_.is_whole(values_)) {
    filled = master(parameter);
  } else if (!windows_.empty() && !copy_.defined()) {
    filled = view_of(parameter.offset, parameter.size()).weights.view(parameter.shape);
  } else {
    filled = values_.new_empty(parameter.shape);
  }
  fill(filled);
  place(parameter.offset, filled.view(-1));
}

void Parameters::assign_codes(const Parameter& parameter, const at::Tensor& bytes) const {
  place(parameter.offset, bytes.view(values_.scalar_type()));
}

std::vector<QuantizedMatrix> Parameters::matrices(const Parameter& parameter) const {
  if (!parameter.format) return {};
  const int64_t size = quantized_bytes(*parameter.format, parameter.shape) / values_.element_size();
  return matrices_in(*parameter.format, parameter.shape,
                     view_of(parameter.offset, size).weights.view(at::kByte));
}

at::Tensor Parameters::master(const Parameter& parameter) const {
  TORCH_CHECK(partition_.is_whole(values_), "the master weights are sharded");
  return values_.narrow(0, parameter.offset, parameter.size()).view(parameter.shape);
}

Weight Parameters::joined(const std::string& first, const std::string& last) const {
  const Parameter* begin = layout_.find(first);
  const Parameter* end = layout_.find(last);
  if (begin == nullptr || end == nullptr) return {};
  if (begin->is_on_host) return {on_host_, {}};
  std::vector<int64_t> shape = begin->shape;
  shape[0] = -1;
  TORCH_CHECK(!begin->format && !end->format, "a quantised weight has no dense view");
  const auto [weights, gradients] = view_of(begin->offset, end->offset + end->size() - begin->offset);
  return {weights.view(shape), gradients.defined() ? gradients.view(shape) : gradients,
          per_sample_gradients_.defined() ? per_sample_gradients_.stride(0) : 0};
}

void Parameters::randomize(double deviation, uint64_t seed, double neutral_norm) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Parameter& parameter : layout_.parameters()) {
    assign(parameter, [&](const at::Tensor& value) {
      if (parameter.kind == Parameter::Kind::matrix) {
        // Values are drawn on the CPU for any device, and in place where that gives the same values.
        const bool is_in_place = value.is_cpu() && value.scalar_type() == at::kFloat;
        value.copy_((is_in_place ? value : at::empty(parameter.shape)).normal_(0, deviation, generator));
      } else if (parameter.starts_at_one) {
        value.fill_(1);
      } else {
        value.fill_(parameter.kind == Parameter::Kind::norm ? neutral_norm : 0);
      }
    });
  }
}

}  // namespace prefopt
