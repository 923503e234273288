#include "model/weights/tensor_file.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/lfs.h"
#include "formats/safetensors_header.h"
#include "model/weights/torch_archive.h"

namespace prefopt {
namespace {

static_assert(std::endian::native == std::endian::little,
              "safetensors is little-endian, and is copied as it is");

constexpr std::array<StoredType, 3> kStoredTypes{{
    kFloat32,
    {at::kBFloat16, "BF16", "bfloat16", "bf16"},
    {at::kHalf, "F16", "float16", "fp16"},
}};

void refuse_lfs_pointer(const File& file) {
  std::string start(std::min<int64_t>(file.size(), std::ssize(kLfsSignature)), '\0');
  file.read_at(0, start.data(), std::ssize(start));
  if (start == kLfsSignature) throw InputError("{}: is {}", file.path().string(), kLfsPointer);
}

}  // namespace

bool all_finite(const at::Tensor& values) {
  const auto [low, high] = values.aminmax();  // A NaN propagates to both results.
  return std::isfinite(low.item<double>()) && std::isfinite(high.item<double>());
}

void refuse_not_finite(const fs::path& path, const std::string& name) {
  throw InputError("{}: {} holds a NaN or an infinity; use a copy of the model that is not damaged",
                   path.string(), name);
}

std::optional<StoredType> StoredType::named(std::string_view name) {
  for (const StoredType& type : kStoredTypes) {
    if (name == type.in_header || name == type.in_config || name == type.in_option) return type;
  }
  return std::nullopt;
}

TensorFile::TensorFile(const fs::path& path) : file_(path, File::Mode::read) {
  try {
    refuse_lfs_pointer(file_);
    entries_ = path.extension() == ".bin" ? read_torch_archive(file_) : read_safetensors_header(file_);
  } catch (const InputError& error) {
    throw InputError("{}; copy or download the file again{}", error.what(),
                     path.extension() == ".bin" ? ", or save it as safetensors" : "");
  }
}

StoredType TensorFile::type_of(const std::string& name) const {
  const std::string& dtype = entries_.at(name).dtype;
  if (const auto type = StoredType::named(dtype)) return *type;
  throw InputError(
      "{}: {} is {}; only F32, BF16 and F16 can be trained, besides bitsandbytes' 4 bits, MXFP4 and FP8 with "
      "scales, so use the model without quantisation",
      path().string(), name, dtype);
}

void TensorFile::for_pieces(const std::string& name, int64_t count,
                            const std::function<void(const at::Tensor&, int64_t)>& take) const {
  static_assert(kPieceElements % ValueDigest::kRunElements == 0);
  const TensorEntry& entry = entries_.at(name);
  const int64_t width = element_bytes(entry.dtype);
  if (count == 0) return;
  if (!entry.strides.empty()) {
    const at::Tensor buffer = at::empty({(entry.end - entry.begin) / width}, type_of(name).scalar);
    file_.read_at(entry.begin, buffer.data_ptr(), entry.end - entry.begin);
    take(buffer.as_strided(entry.shape, entry.strides).contiguous().view(-1).narrow(0, 0, count), 0);
    return;
  }
  const at::Tensor buffer = at::empty({std::min(kPieceElements, count)}, type_of(name).scalar);
  for (int64_t first = 0; first < count; first += kPieceElements) {
    const at::Tensor stored = buffer.slice(0, 0, count - first);
    file_.read_at(entry.begin + first * width, stored.data_ptr(), stored.numel() * width);
    take(stored, first);
  }
}

void TensorFile::read(const std::string& name, const at::Tensor& into, ValueDigest* digest) const {
  for_pieces(name, into.numel(), [&](const at::Tensor& stored, int64_t first) {
    if (!all_finite(into.view(-1).narrow(0, first, stored.numel()).copy_(stored)))
      refuse_not_finite(path(), name);
    if (digest != nullptr) digest->add(stored);
  });
}

void TensorFile::add_to_digest(const std::string& name, ValueDigest& digest) const {
  for_pieces(name, c10::multiply_integers(entries_.at(name).shape),
             [&](const at::Tensor& stored, int64_t) { digest.add(stored); });
}

void TensorFile::copy(const std::string& name, const std::function<void(std::string_view)>& take) const {
  const TensorEntry& entry = entries_.at(name);
  if (!entry.strides.empty()) {
    for_pieces(name, c10::multiply_integers(entry.shape),
               [&](const at::Tensor& stored, int64_t) { take(bytes_of(stored)); });
    return;
  }
  std::string piece;
  for (int64_t begin = entry.begin; begin < entry.end; begin += std::ssize(piece)) {
    piece.resize(std::min(kPieceElements, entry.end - begin));
    file_.read_at(begin, piece.data(), std::ssize(piece));
    take(piece);
  }
}

at::Tensor TensorFile::sample(const std::string& name) const {
  constexpr int64_t kSampled = 1024;
  const at::Tensor values = at::empty({std::min(c10::multiply_integers(entries_.at(name).shape), kSampled)});
  read(name, values);
  return values;
}

bool TensorFile::holds(const std::string& name, const at::Tensor& values) const {
  bool equal = true;
  for_pieces(name, values.numel(), [&](const at::Tensor& stored, int64_t first) {
    equal &= values.view(-1).narrow(0, first, stored.numel()).equal(stored.to(values.options()));
  });
  return equal;
}

void append_tensor(File& file, const std::string& name, const at::Tensor& values, const StoredType& type) {
  for (const at::Tensor& piece : values.reshape(-1).split(kPieceElements)) {
    const at::Tensor stored = piece.to(at::kCPU, type.scalar);
    if (stored.numel() > 0 && !all_finite(stored)) {
      throw RunError("{} is not finite in {}, so the model was not saved; lower training.learning_rate", name,
                     type.in_option);
    }
    file.write(bytes_of(stored));
  }
}

}  // namespace prefopt
