#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ggml-cpp.h>

#include <atomic>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/error.h"
#include "model/ops/cpu/launch.h"
#include "saved/gguf/file.h"

namespace prefopt::gguf {
namespace {

// The checksum is the first key, so its place is known, and a damaged header is never parsed. It covers all
// the other bytes of the file.
constexpr std::string_view kChecksumKey = "prefopt.checksum";
constexpr int64_t kChecksumKeyOffset = 32;  // after the magic, the version, two counts and the key's length
constexpr int64_t kChecksumOffset =
    kChecksumKeyOffset + kChecksumKey.size() + 12;  // after its type and length
constexpr int64_t kChecksumEnd = kChecksumOffset + Digest::kDigits;

constexpr const char* kFormatKey = "prefopt.format_version";
constexpr uint32_t kGgufFormat = 1;

/// The values that one thread converts at a time, and those that all convert between two accesses to the
/// file.
constexpr int64_t kTaskElements = 1 << 14, kSlabElements = 1 << 22;

struct KeySetter {
  void operator()(bool value) const { gguf_set_val_bool(header, key, value); }
  void operator()(uint32_t value) const { gguf_set_val_u32(header, key, value); }
  void operator()(float value) const { gguf_set_val_f32(header, key, value); }
  void operator()(const std::string& value) const { gguf_set_val_str(header, key, value.c_str()); }
  void operator()(const std::vector<bool>& values) const {
    const std::vector<int8_t> bytes(values.begin(), values.end());
    gguf_set_arr_data(header, key, GGUF_TYPE_BOOL, bytes.data(), bytes.size());
  }
  void operator()(const std::vector<int32_t>& values) const {
    gguf_set_arr_data(header, key, GGUF_TYPE_INT32, values.data(), values.size());
  }
  void operator()(const std::vector<float>& values) const {
    gguf_set_arr_data(header, key, GGUF_TYPE_FLOAT32, values.data(), values.size());
  }
  void operator()(const std::vector<std::string>& values) const {
    std::vector<const char*> texts(values.size());
    std::ranges::transform(values, texts.begin(), [](const std::string& text) { return text.c_str(); });
    gguf_set_arr_str(header, key, texts.data(), texts.size());
  }

  gguf_context* header;
  const char* key;
};

/// Returns the bytes that precede the tensors' data, with a blank checksum.
std::string header_of(const Metadata& metadata, const std::vector<Tensor>& tensors) {
  const gguf_context_ptr header(gguf_init_empty());
  gguf_set_val_str(header.get(), std::string(kChecksumKey).c_str(),
                   std::string(Digest::kDigits, '0').c_str());
  gguf_set_val_u32(header.get(), kFormatKey, kGgufFormat);
  for (const auto& [key, value] : metadata) std::visit(KeySetter{header.get(), key.c_str()}, value);
  gguf_set_val_u32(header.get(), "general.quantization_version", GGML_QNT_VERSION);
  const ggml_context_ptr shapes(ggml_init(
      {.mem_size = tensors.size() * ggml_tensor_overhead(), .mem_buffer = nullptr, .no_alloc = true}));
  for (const Tensor& tensor : tensors) {
    const std::vector<int64_t> innermost_first(tensor.shape.rbegin(), tensor.shape.rend());
    ggml_tensor* described =
        ggml_new_tensor(shapes.get(), static_cast<ggml_type>(tensor.type),
                        static_cast<int>(innermost_first.size()), innermost_first.data());
    gguf_add_tensor(header.get(), ggml_set_name(described, tensor.name.c_str()));
  }
  std::string bytes(gguf_get_meta_size(header.get()), '\0');
  gguf_get_meta_data(header.get(), bytes.data());
  return bytes;
}

/// Quantises contiguous rows on all threads. Returns false if a value or a scale overflows.
bool quantize_rows(const at::Tensor& rows, ggml_type type, const float* importance, std::string& bytes) {
  const int64_t width = rows.size(1), step = divide_up(kTaskElements, width);
  const size_t row_bytes = ggml_row_size(type, width);
  const auto* const values = rows.const_data_ptr<float>();
  bytes.resize(rows.size(0) * row_bytes);
  std::atomic_bool is_finite = true;
  ops::cpu::for_each_dynamic(divide_up(rows.size(0), step), [&](int64_t task) {
    const int64_t first = task * step, count = std::min(step, rows.size(0) - first);
    const size_t size =
        ggml_quantize_chunk(type, values, bytes.data(), first * width, count, width, importance);
    if (!ggml_validate_row_data(type, &bytes[first * row_bytes], size)) is_finite = false;
  });
  return is_finite;
}

void append(const Tensor& tensor, const std::function<void(std::string_view)>& put) {
  const auto type = static_cast<ggml_type>(tensor.type);
  const int64_t width = tensor.shape.back();
  const at::Tensor matrices =
      tensor.values().reshape({tensor.shape.size() == 3 ? tensor.shape[0] : 1, -1, width});
  std::string bytes;
  for (int64_t index = 0; index < matrices.size(0); ++index) {
    const float* const importance =
        tensor.importance.defined() ? tensor.importance[index].const_data_ptr<float>() : nullptr;
    for (const at::Tensor& rows : matrices[index].split(divide_up(kSlabElements, width))) {
      if (!quantize_rows(rows.contiguous(), type, importance, bytes))
        throw InputError("{} has values that are too large for {}; use --gguf bf16", tensor.name,
                         ggml_type_name(type));
      put(bytes);
    }
  }
  const size_t size = matrices.numel() / width * ggml_row_size(type, width);
  put(std::string(GGML_PAD(size, GGUF_DEFAULT_ALIGNMENT) - size, '\0'));
}

void verify(const File& file) {
  std::string start(kChecksumEnd, '\0');
  file.read_at(0, start.data(), std::min(file.size(), kChecksumEnd));
  const std::string name = file.path().string();
  if (!start.starts_with(GGUF_MAGIC)) throw InputError("{} is not a GGUF file; export the model again", name);
  if (start.substr(kChecksumKeyOffset, kChecksumKey.size()) != kChecksumKey) {
    throw InputError(
        "{} was written by another program or by an earlier prefopt, or it is damaged, so it lacks what "
        "prefopt needs to run it; name the model that it was made from, or export that again",
        name);
  }
  const Waiting waiting("checking the file");
  Digest digest;
  digest.add_bytes(file, std::min(file.size(), kChecksumOffset));
  if (file.size() > kChecksumEnd) digest.add_bytes(file, file.size(), kChecksumEnd);
  if (digest.hex() != start.substr(kChecksumOffset))
    throw InputError("{} is damaged or cut off, or another program has changed it; copy or export it again",
                     name);
}

}  // namespace

void write(const fs::path& path, const Metadata& metadata, const std::vector<Tensor>& tensors) {
  File file(path, File::Mode::write);
  const std::string header = header_of(metadata, tensors);
  file.write(header);
  Digest digest;
  digest.add_bytes(std::string_view(header).substr(0, kChecksumOffset));
  digest.add_bytes(std::string_view(header).substr(kChecksumEnd));
  Progress progress("writing the tensors", std::ssize(tensors));
  for (int64_t done = 0; const Tensor& tensor : tensors) {
    append(tensor, [&](std::string_view bytes) {
      digest.add_bytes(bytes);
      file.write(bytes);
    });
    progress.advance_to(++done);
  }
  file.write_at(kChecksumOffset, digest.hex());
  file.sync();
}

struct Reader::Header {
  /// Returns the index of a key that holds a list of that type, or -1.
  [[nodiscard]] int64_t find_list(const std::string& key, gguf_type type) const {
    const int64_t id = gguf_find_key(keys.get(), key.c_str());
    return id >= 0 && gguf_get_kv_type(keys.get(), id) == GGUF_TYPE_ARRAY &&
                   gguf_get_arr_type(keys.get(), id) == type
               ? id
               : -1;
  }

  /// Returns a tensor's type and its offset in the file. Refuses a tensor that cannot be decoded to `shape`.
  [[nodiscard]] std::pair<ggml_type, int64_t> locate(const std::string& name, at::IntArrayRef shape,
                                                     const fs::path& path) const {
    const int64_t id = gguf_find_tensor(keys.get(), name.c_str());
    const ggml_type type = id < 0 ? GGML_TYPE_F32 : gguf_get_tensor_type(keys.get(), id);
    const int64_t width = shape.back(), rows = c10::multiply_integers(shape) / width;
    if (id < 0 || (type != GGML_TYPE_F32 && ggml_get_type_traits(type)->to_float == nullptr) ||
        width % ggml_blck_size(type) != 0 ||
        gguf_get_tensor_size(keys.get(), id) != rows * ggml_row_size(type, width))
      throw InputError("{} does not hold {} as its config implies; export the model again", path.string(),
                       name);
    return {type, gguf_get_data_offset(keys.get()) + gguf_get_tensor_offset(keys.get(), id)};
  }

  gguf_context_ptr keys;
};

Reader::Reader(const fs::path& path) : file_(path, File::Mode::read) {
  verify(file_);
  header_ = std::make_shared<const Header>(
      gguf_context_ptr(gguf_init_from_file(path.c_str(), {.no_alloc = true, .ctx = nullptr})));
  const gguf_context* const keys = header_->keys.get();
  const int64_t format = keys != nullptr ? gguf_find_key(keys, kFormatKey) : -1;
  if (format < 0 || gguf_get_kv_type(keys, format) != GGUF_TYPE_UINT32 ||
      gguf_get_val_u32(keys, format) > kGgufFormat)
    throw InputError("{}: a later prefopt wrote this; upgrade prefopt", path.string());
}

std::vector<std::string> Reader::texts(const std::string& key) const {
  const int64_t id = header_->find_list(key, GGUF_TYPE_STRING);
  std::vector<std::string> all(id < 0 ? 0 : gguf_get_arr_n(header_->keys.get(), id));
  for (size_t index = 0; index < all.size(); ++index)
    all[index] = gguf_get_arr_str(header_->keys.get(), id, index);
  return all;
}

std::vector<int32_t> Reader::numbers(const std::string& key) const {
  const int64_t id = header_->find_list(key, GGUF_TYPE_INT32);
  if (id < 0) return {};
  const auto* const first = static_cast<const int32_t*>(gguf_get_arr_data(header_->keys.get(), id));
  return {first, first + gguf_get_arr_n(header_->keys.get(), id)};
}

at::Tensor Reader::read_mxfp4(const std::string& name, at::IntArrayRef shape) const {
  const auto [type, begin] = header_->locate(name, shape, path());
  if (type != GGML_TYPE_MXFP4)
    throw InputError("{} does not hold {} in MXFP4; export the model again", path().string(), name);
  std::vector<int64_t> sizes = shape.vec();
  sizes.back() /= ggml_blck_size(type);
  sizes.push_back(static_cast<int64_t>(ggml_type_size(type)));
  at::Tensor blocks = at::empty(sizes, at::kByte);
  file_.read_at(begin, blocks.data_ptr(), blocks.numel());
  return blocks;
}

at::Tensor Reader::read(const std::string& name, at::IntArrayRef shape) const {
  const auto [type, begin] = header_->locate(name, shape, path());
  const ggml_to_float_t decode = ggml_get_type_traits(type)->to_float;
  const int64_t width = shape.back(), rows = c10::multiply_integers(shape) / width;
  const auto row_bytes = static_cast<int64_t>(ggml_row_size(type, width));
  at::Tensor values = at::empty(shape);
  auto* const out = values.data_ptr<float>();
  if (type == GGML_TYPE_F32) {
    file_.read_at(begin, out, rows * row_bytes);
    return values;
  }
  std::string bytes;
  for (int64_t first = 0, step = divide_up(kSlabElements, width); first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    bytes.resize(count * row_bytes);
    file_.read_at(begin + first * row_bytes, bytes.data(), count * row_bytes);
    ops::cpu::for_each(count, width, [&](int64_t row) {
      decode(&bytes[row * row_bytes], out + (first + row) * width, width);
    });
  }
  return values;
}

}  // namespace prefopt::gguf
