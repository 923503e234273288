#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "model/params/naming.h"
#include "model/params/quantized.h"

namespace prefopt {

/// One tensor of a model, under its Hugging Face name, and its place in the flat buffers.
struct Parameter {
  enum class Kind : uint8_t {
    matrix,
    norm,
    bias,
    scale,   ///< a vector that is neither a norm nor a bias, and so has weight decay
    buffer,  ///< a constant, which is never trained
  };

  std::string name;
  std::vector<int64_t> shape;  ///< at least one dimension
  Kind kind;
  int64_t offset = 0;
  bool starts_at_one = false;               ///< whether random initialisation fills it with ones
  std::optional<QuantizedFormat> format{};  ///< the format in memory, if frozen and quantised
  bool is_on_host = false;  ///< whether it lies in the host's memory, outside the flat buffers

  /// The elements under one index of the first dimension, along which parameters are joined and sharded.
  [[nodiscard]] int64_t row_size() const {
    return std::accumulate(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies());
  }
  [[nodiscard]] int64_t size() const { return shape[0] * row_size(); }
  /// This parameter's place in a buffer that has one value for each block of `block_size` elements. It has
  /// the blocks that start within it, which may be none.
  [[nodiscard]] Parameter by_blocks(int64_t block_size) const;
};

/// Each group of parameters, and each rank's slice, starts at a multiple of this many elements. So the blocks
/// of 8-bit moments hold the same elements on any count of ranks.
inline constexpr int64_t kAlignment = 256;

/// Elements `[begin, begin + size)` of a flat buffer.
struct Span {
  int64_t begin;
  int64_t size;
  bool decays;  ///< whether weight decay applies
};

/// The offset of every parameter. It holds no weights, so a model can be sized and its files checked first.
class Layout {
 public:
  Layout() = default;
  explicit Layout(Naming naming) : naming_(std::move(naming)) {}

  /// Puts the parameters that are added from now on into that block. Blocks come in order, and may be empty.
  void begin_block(size_t block) { block_offsets_.resize(block + 1, size_); }
  /// Adds parameters that differ only in their first dimension, with no gap, so that they form one tensor.
  void add_joined(std::vector<Parameter> parts);

  /// Returns this layout for elements of `element_bytes`. Parameters in `formats` take only the room of their
  /// codes, and each block is padded to a multiple of `block_multiple` elements. gpt-oss in MXFP4 is made for
  /// small cards, so unless it is sharded, its embedding stays on the host. A pass reads only a row for each
  /// token.
  [[nodiscard]] Layout placed(const QuantizedFormats& formats, int64_t element_bytes, int64_t block_multiple,
                              bool is_sharded) const;

  [[nodiscard]] size_t blocks() const { return block_offsets_.size(); }
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] const Naming& naming() const { return naming_; }
  /// The parameter of that name, or null.
  [[nodiscard]] const Parameter* find(const std::string& name) const;
  /// The offset of a block in the flat buffers.
  [[nodiscard]] int64_t block_offset(size_t block) const {
    return block < block_offsets_.size() ? block_offsets_[block] : size_;
  }
  [[nodiscard]] int64_t block_size(size_t block) const {
    return block_offset(block + 1) - block_offset(block);
  }
  /// The size of the largest block between the first and the last.
  [[nodiscard]] int64_t largest_layer() const;
  /// The elements of a flat buffer, with the gaps that align each group.
  [[nodiscard]] int64_t size() const { return size_; }
  /// The elements of all parameters, without the gaps.
  [[nodiscard]] int64_t parameter_count() const;
  /// The ranges `[begin, end)` that hold parameters, without the gaps and those of Kind::buffer.
  [[nodiscard]] std::vector<std::pair<int64_t, int64_t>> filled() const;
  /// The whole buffer, cut where weight decay starts or stops applying.
  [[nodiscard]] std::vector<Span> spans() const;

 private:
  Naming naming_;
  std::vector<Parameter> parameters_;
  std::map<std::string, size_t> indices_;  ///< each name's index in `parameters_`
  std::vector<size_t> group_ends_;         ///< each joined group's end in `parameters_`
  std::vector<int64_t> block_offsets_;
  int64_t size_ = 0;
};

}  // namespace prefopt
