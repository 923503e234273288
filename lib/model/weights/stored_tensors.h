#pragma once

#include "model/params/naming.h"
#include "model/params/quantized.h"
#include "model/weights/stored_form.h"
#include "model/weights/tensor_file.h"

namespace prefopt {

/// The tensors in a model's files. A tensor in bitsandbytes' 4 bits, in MXFP4 or in FP8 with scales counts as
/// one tensor of its decoded shape. Its scales and other metadata are not listed.
class StoredTensors {
 public:
  /// Refuses a tensor that two files hold, and a quantised one that is incomplete.
  StoredTensors(std::vector<TensorFile> files, const Naming& naming);

  /// All tensors, by name. A quantised tensor is listed with the type BF16.
  [[nodiscard]] const std::map<std::string, TensorInfo>& all() const { return tensors_; }
  [[nodiscard]] bool contains(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] const TensorFile& file_of(const std::string& name) const { return files_[owners_.at(name)]; }
  /// Returns a tensor's quantised format, or null for a dense tensor.
  [[nodiscard]] const QuantizedFormat* format_of(const std::string& name) const;

  /// The next three work like TensorFile's, but decode a quantised tensor. Its digest covers its codes.
  void read(const std::string& name, const at::Tensor& into, ValueDigest* digest) const;
  void add_to_digest(const std::string& name, ValueDigest& digest) const;
  void copy(const std::string& name, const ByteSink& take) const;
  /// The two tensors in which the files hold a tensor in MXFP4. copy() reads them unchanged.
  [[nodiscard]] std::array<TensorInfo, 2> mxfp4_parts(const std::string& name) const;
  /// Reads the bytes of a quantised tensor's matrices.
  [[nodiscard]] at::Tensor read_codes(const std::string& name, ValueDigest* digest) const;

 private:
  struct Quantized {
    QuantizedFormat format;
    float offset = 0;
    std::string scales{};  ///< the name of the scales, in MXFP4 and FP8
  };

  void add_four_bit(const std::string& name, const std::string& state_name);
  void add_fp8(const std::string& name, const std::string& scales, std::array<int64_t, 2> tile);
  void add_mxfp4(const std::string& name);
  /// Removes one part of a quantised tensor from `tensors_`, and checks its size in bytes.
  void claim(const std::string& name, int64_t bytes);
  [[nodiscard]] at::Tensor bytes_of_tensor(const std::string& name) const;
  [[nodiscard]] at::Tensor fp8_scales(const std::string& name) const;
  [[nodiscard]] at::Tensor read_mxfp4(const std::string& name) const;
  /// Reads a tensor in bitsandbytes' 4 bits or in FP8.
  [[nodiscard]] at::Tensor read_with_codebook(const std::string& name) const;

  std::vector<TensorFile> files_;
  std::map<std::string, size_t> owners_;  ///< a stored name's index in `files_`
  std::map<std::string, TensorInfo> tensors_;
  std::map<std::string, Quantized> quantized_;
};

}  // namespace prefopt
