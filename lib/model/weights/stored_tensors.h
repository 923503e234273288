#pragma once

#include <set>

#include "model/params/naming.h"
#include "model/params/quantized.h"
#include "model/weights/stored_form.h"
#include "model/weights/tensor_file.h"

namespace prefopt {

/// The tensors of a model's files. One that is stored in 4 bits by bitsandbytes, or in FP8 with scales,
/// counts as one tensor of its decoded shape, without those that only describe it.
class StoredTensors {
 public:
  /// Refuses a tensor that two files hold, and a quantised one that is incomplete.
  StoredTensors(std::vector<TensorFile> files, const Naming& naming);

  /// A quantised tensor has the type BF16 here.
  [[nodiscard]] const std::map<std::string, TensorInfo>& all() const { return tensors_; }
  [[nodiscard]] bool contains(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] const TensorFile& file_of(const std::string& name) const { return files_[owners_.at(name)]; }
  /// Null for a dense tensor.
  [[nodiscard]] const QuantizedFormat* format_of(const std::string& name) const;

  /// As TensorFile's methods, but a quantised tensor is decoded, and its digest is of its codes.
  void read(const std::string& name, const at::Tensor& into, ValueDigest* digest) const;
  void add_to_digest(const std::string& name, ValueDigest& digest) const;
  void copy(const std::string& name, const ByteSink& take) const;
  /// The bytes of a quantised tensor's matrices.
  [[nodiscard]] at::Tensor read_codes(const std::string& name, ValueDigest* digest) const;

 private:
  struct Quantized {
    QuantizedFormat format;
    float offset = 0;
  };

  void add_four_bit(const std::string& name, const std::string& state_name);
  void add_fp8(const std::string& name, const std::array<int64_t, 2>& tile);
  /// Takes a tensor that describes a quantised one out of `tensors_`, and checks its size in bytes.
  void claim(const std::string& name, int64_t bytes);
  [[nodiscard]] at::Tensor bytes_of_tensor(const std::string& name) const;
  [[nodiscard]] at::Tensor fp8_scales(const std::string& name) const;

  std::vector<TensorFile> files_;
  std::map<std::string, size_t> owners_;  ///< a stored name's index in `files_`
  std::map<std::string, TensorInfo> tensors_;
  std::map<std::string, Quantized> quantized_;
};

}  // namespace prefopt
