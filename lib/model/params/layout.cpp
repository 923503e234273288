#include "model/params/layout.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace prefopt {

Parameter Parameter::by_blocks(int64_t block_size) const {
  if (block_size == 1) return *this;
  const int64_t first = divide_up(offset, block_size);
  return {name, {divide_up(offset + size(), block_size) - first}, kind, first};
}

void Layout::add_joined(std::vector<Parameter> parts) {
  for (Parameter& part : parts) {
    part.offset = size_;
    size_ += part.size();
    indices_.emplace(part.name, parameters_.size());
    parameters_.push_back(std::move(part));
  }
  group_ends_.push_back(parameters_.size());
  size_ = round_up(size_, kAlignment);
}

Layout Layout::placed(const QuantizedFormats& formats, int64_t element_bytes, int64_t block_multiple,
                      bool is_sharded) const {
  const bool leaves_embedding =
      !is_sharded && has_mxfp4(formats) && (find(kHead) != nullptr || find(kRewardHead) != nullptr);
  Layout result = *this;
  result.size_ = 0;
  size_t block = 0;
  for (size_t index = 0; Parameter& parameter : result.parameters_) {
    for (; block < blocks() && block_offsets_[block] <= parameter.offset; ++block)
      result.block_offsets_[block] = result.size_ = round_up(result.size_, block_multiple);
    if (const auto found = formats.find(parameter.name); found != formats.end())
      parameter.format = found->second;
    parameter.is_on_host = leaves_embedding && parameter.name == naming_.embedding;
    const auto format = parameter.format;
    parameter.offset = round_up(result.size_, format ? kAlignment : 1);
    result.size_ =
        parameter.offset + (format ? divide_up(quantized_bytes(*format, parameter.shape), element_bytes)
                            : parameter.is_on_host ? 0
                                                   : parameter.size());
    if (std::ranges::binary_search(group_ends_, ++index)) result.size_ = round_up(result.size_, kAlignment);
  }
  result.size_ = round_up(result.size_, block_multiple);
  std::fill(result.block_offsets_.begin() + static_cast<ptrdiff_t>(block), result.block_offsets_.end(),
            result.size_);
  return result;
}

const Parameter* Layout::find(const std::string& name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? nullptr : &parameters_[found->second];
}

int64_t Layout::largest_layer() const {
  int64_t largest = 0;
  for (size_t block = 1; block + 1 < blocks(); ++block) largest = std::max(largest, block_size(block));
  return largest;
}

int64_t Layout::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.size();
  return count;
}

std::vector<std::pair<int64_t, int64_t>> Layout::filled() const {
  std::vector<std::pair<int64_t, int64_t>> stretches;
  for (const Parameter& parameter : parameters_) {
    if (parameter.kind == Parameter::Kind::buffer) continue;
    if (stretches.empty() || stretches.back().second != parameter.offset)
      stretches.emplace_back(parameter.offset, parameter.offset);
    stretches.back().second += parameter.size();
  }
  return stretches;
}

std::vector<Span> Layout::spans() const {
  std::vector<Span> spans;
  for (const Parameter& parameter : parameters_) {
    const bool decays = parameter.kind == Parameter::Kind::matrix || parameter.kind == Parameter::Kind::scale;
    if (!spans.empty() && spans.back().decays == decays) continue;
    if (!spans.empty()) spans.back().size = parameter.offset - spans.back().begin;
    spans.push_back({parameter.offset, size_ - parameter.offset, decays});
  }
  return spans;
}

}  // namespace prefopt
