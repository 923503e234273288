#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace prefopt {

inline constexpr const char* kEmbedding = "model.embed_tokens.weight";
inline constexpr const char* kHead = "lm_head.weight";

/// One tensor of a model, under its Hugging Face name, and its place in the flat buffers.
struct Parameter {
  enum class Kind : uint8_t { matrix, norm, bias };

  std::string name;
  std::vector<int64_t> shape;
  Kind kind;
  int64_t offset = 0;

  [[nodiscard]] int64_t row_size() const { return shape.size() == 1 ? 1 : shape[1]; }
  [[nodiscard]] int64_t size() const { return shape[0] * row_size(); }
};

/// In elements, of each group of parameters and each rank's slice.
inline constexpr int64_t kAlignment = 64;

/// Elements `[begin, begin + size)` of a flat buffer.
struct Span {
  int64_t begin;
  int64_t size;
  bool decays;  ///< whether weight decay applies
};

/// Where every parameter lies. It holds no memory, so a model can be sized and its files checked without one.
class Layout {
 public:
  /// Adds parameters that differ only in their rows, with no gap, so that they can be used as one tensor.
  void add_joined(std::vector<Parameter> parts);

  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  /// Null if there is none of that name.
  [[nodiscard]] const Parameter* find(const std::string& name) const;
  /// Of a flat buffer, with the gaps that align each group.
  [[nodiscard]] int64_t size() const { return size_; }
  /// Without the gaps.
  [[nodiscard]] int64_t parameter_count() const;
  /// The stretches `[begin, end)` between the gaps.
  [[nodiscard]] std::vector<std::pair<int64_t, int64_t>> filled() const;
  /// The whole buffer, cut where weight decay starts or stops applying.
  [[nodiscard]] std::vector<Span> spans() const;

 private:
  std::vector<Parameter> parameters_;
  std::map<std::string, size_t> places_;  ///< in `parameters_`, by name
  int64_t size_ = 0;
};

}  // namespace prefopt
