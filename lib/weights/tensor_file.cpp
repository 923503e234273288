#include "weights/tensor_file.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/json.h"
#include "base/lfs.h"
#include "formats/safetensors_header.h"
#include "weights/torch_archive.h"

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
  const auto [low, high] = values.aminmax();  // Both ends, because a NaN wins either.
  return std::isfinite(low.item<double>()) && std::isfinite(high.item<double>());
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
      "{}: {} is {}; only F32, BF16 and F16 can be trained, so use the model without quantisation",
      path().string(), name, dtype);
}

void TensorFile::for_pieces(const std::string& name, const at::Tensor& like,
                            const std::function<void(const at::Tensor&, const at::Tensor&)>& take) const {
  const TensorEntry& entry = entries_.at(name);
  const bool whole = !entry.strides.empty();
  const int64_t elements = (entry.end - entry.begin) / element_bytes(entry.dtype);
  if (elements == 0) return;
  const at::Tensor buffer =
      at::empty({whole ? elements : std::min(kPieceElements, elements)}, type_of(name).scalar);
  if (whole) {
    file_.read_at(entry.begin, buffer.data_ptr(), entry.end - entry.begin);
    take(like.view(entry.shape), buffer.as_strided(entry.shape, entry.strides));
    return;
  }
  int64_t offset = entry.begin;
  for (const at::Tensor& piece : like.view(-1).split(kPieceElements)) {
    const at::Tensor stored = buffer.slice(0, 0, piece.numel());
    const auto bytes = static_cast<int64_t>(stored.nbytes());
    file_.read_at(offset, stored.data_ptr(), bytes);
    offset += bytes;
    take(piece, stored);
  }
}

void TensorFile::read(const std::string& name, const at::Tensor& into) const {
  for_pieces(name, into, [&](const at::Tensor& piece, const at::Tensor& stored) {
    if (all_finite(piece.copy_(stored))) return;
    throw InputError("{}: {} holds a NaN or an infinity; use a copy of the model that is not damaged",
                     path().string(), name);
  });
}

at::Tensor TensorFile::sample(const std::string& name) const {
  constexpr int64_t kSampled = 1024;
  const TensorEntry& entry = entries_.at(name);
  const int64_t size = c10::multiply_integers(entry.shape);
  const at::Tensor values = at::empty({entry.strides.empty() ? std::min(size, kSampled) : size});
  read(name, values);
  return values.slice(0, 0, kSampled);
}

bool TensorFile::holds(const std::string& name, const at::Tensor& values) const {
  bool equal = true;
  for_pieces(name, values, [&](const at::Tensor& piece, const at::Tensor& stored) {
    equal &= piece.equal(stored.to(piece.options()));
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
