#include "weights/safetensors.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/json.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

static_assert(std::endian::native == std::endian::little,
              "safetensors is little-endian, and is copied as it is");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr int64_t kPieceElements = 1 << 20;

constexpr std::array<StoredType, 3> kStoredTypes{{
    kFloat32,
    {at::kBFloat16, "BF16", "bfloat16", "bf16"},
    {at::kHalf, "F16", "float16", "fp16"},
}};

int64_t element_bytes(const std::string& dtype) {
  if (dtype == "BOOL" || dtype.starts_with("F8_") || dtype == "I8" || dtype == "U8") return 1;
  for (const int64_t bytes : {2, 4, 8}) {
    if (dtype.ends_with(std::to_string(8 * bytes))) return bytes;
  }
  throw InputError("the dtype \"{}\" is not supported", excerpt(dtype));
}

SafetensorsReader::Entry parse_entry(const LargeJson& spec, int64_t data_begin) {
  const auto count = [](const LargeJson& number) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() >= uint64_t{1} << 62) {
      throw InputError("{} is not a size", excerpt(number.dump()));
    }
    return number.get<int64_t>();
  };
  const LargeJson& offsets = spec.at("data_offsets");
  SafetensorsReader::Entry entry{spec.at("dtype").get<std::string>(),
                                 {},
                                 data_begin + count(offsets.at(0)),
                                 data_begin + count(offsets.at(1))};
  int64_t bytes = element_bytes(entry.dtype);
  bool overflow = false;
  for (const LargeJson& extent : spec.at("shape")) {
    entry.shape.push_back(count(extent));
    overflow |= __builtin_mul_overflow(bytes, entry.shape.back(), &bytes);
  }
  if (overflow || bytes != entry.end - entry.begin)
    throw InputError("its shape does not match its {} bytes", entry.end - entry.begin);
  return entry;
}

/// Both ends, because a NaN wins either.
bool all_finite(const at::Tensor& values) {
  const auto [low, high] = values.aminmax();
  return std::isfinite(low.item<double>()) && std::isfinite(high.item<double>());
}

}  // namespace

std::optional<StoredType> StoredType::named(std::string_view name) {
  for (const StoredType& type : kStoredTypes) {
    if (name == type.in_header || name == type.in_config || name == type.in_option) return type;
  }
  return std::nullopt;
}

SafetensorsReader::SafetensorsReader(const fs::path& path) : file_(path, File::Mode::read) {
  try {
    in_json_file(path, [&] { read_header(); });
  } catch (const InputError& error) {
    throw InputError("{}; copy or download the file again", error.what());
  }
}

void SafetensorsReader::read_header() {
  const int64_t size = file_.size();
  uint64_t length = 0;
  if (size < kLengthBytes) throw InputError("the file is cut off: it has {} bytes", size);
  file_.read_at(0, &length, kLengthBytes);
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof length) == "version ") {
    throw InputError("this is a Git LFS pointer, which `git lfs pull` replaces with the weights");
  }
  if (length > kMaxHeaderBytes)
    throw InputError("not a safetensors file: its header would be {} bytes", length);
  int64_t end = kLengthBytes + static_cast<int64_t>(length);
  if (end > size) throw InputError("the file is cut off within its header");
  std::string text(length, '\0');
  file_.read_at(kLengthBytes, text.data(), std::ssize(text));
  const auto header = parse_json<LargeJson>(text);
  if (!header.is_object()) throw InputError("the header is not a JSON object");

  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const Entry& entry = entries_[item.key()] =
        at_place(excerpt(item.key()), [&] { return parse_entry(item.value(), end); });
    ranges.emplace_back(entry.begin, entry.end);
  }
  std::ranges::sort(ranges);
  for (const auto& range : ranges) {
    if (range.first != end) throw InputError("the tensors overlap or leave a hole at byte {}", end);
    end = range.second;
  }
  if (end > size) throw InputError("the file is cut off: it has {} of {} bytes", size, end);
  if (end < size) throw InputError("the file has {} bytes after its last tensor", size - end);
}

StoredType SafetensorsReader::type_of(const std::string& name) const {
  const std::string& dtype = entries_.at(name).dtype;
  if (const auto type = StoredType::named(dtype)) return *type;
  throw InputError(
      "{}: {} is {}; only F32, BF16 and F16 can be trained, so use the model without quantisation",
      path().string(), name, dtype);
}

void SafetensorsReader::read(const std::string& name, const at::Tensor& into) const {
  const at::Tensor buffer = at::empty({std::min(kPieceElements, into.numel())}, type_of(name).scalar);
  int64_t offset = entries_.at(name).begin;
  for (const at::Tensor& piece : into.view(-1).split(kPieceElements)) {
    const at::Tensor stored = buffer.slice(0, 0, piece.numel());
    const auto bytes = static_cast<int64_t>(stored.nbytes());
    file_.read_at(offset, stored.data_ptr(), bytes);
    offset += bytes;
    if (bytes > 0 && !all_finite(piece.copy_(stored))) {
      throw InputError("{}: {} holds a NaN or an infinity; use a copy of the model that is not damaged",
                       path().string(), name);
    }
  }
}

void write_safetensors(const fs::path& path, std::span<const NamedTensor> tensors, const StoredType& type) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const size_t end = offset + tensor.numel() * c10::elementSize(type.scalar);
    header[name] = {
        {"dtype", type.in_header}, {"shape", tensor.sizes().vec()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  const uint64_t length = text.size();

  File file(path, File::Mode::write);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  for (const auto& [name, tensor] : tensors) {
    for (const at::Tensor& piece : tensor.reshape(-1).split(kPieceElements)) {
      const at::Tensor stored = piece.to(at::kCPU, type.scalar);
      if (stored.numel() > 0 && !all_finite(stored)) {
        throw RunError("{} is not finite in {}, so the model was not saved; lower training.learning_rate",
                       name, type.in_option);
      }
      file.write({static_cast<const char*>(stored.data_ptr()), stored.nbytes()});
    }
  }
  file.sync();
}

}  // namespace prefopt
