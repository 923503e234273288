#include <ggml-cpp.h>

#include "base/console/progress.h"
#include "base/error.h"
#include "saved/gguf/writer.h"

namespace prefopt::gguf {
namespace {

struct FileType {
  ggml_type matrices;
  uint32_t number;  ///< llama.cpp's `llama_ftype`
};

const FileType& file_type(const std::string& name) {
  static const std::map<std::string, FileType> types{{"f32", {GGML_TYPE_F32, 0}},
                                                     {"f16", {GGML_TYPE_F16, 1}},
                                                     {"bf16", {GGML_TYPE_BF16, 32}},
                                                     {"q8_0", {GGML_TYPE_Q8_0, 7}}};
  return types.at(name);
}

ggml_type type_of(const Tensor& tensor, ggml_type matrices) {
  if (tensor.stays_f32 || tensor.shape.size() == 1) return GGML_TYPE_F32;
  return tensor.shape.back() % ggml_blck_size(matrices) == 0 ? matrices : GGML_TYPE_F16;
}

struct KeySetter {
  void operator()(bool value) const { gguf_set_val_bool(header, key, value); }
  void operator()(uint32_t value) const { gguf_set_val_u32(header, key, value); }
  void operator()(float value) const { gguf_set_val_f32(header, key, value); }
  void operator()(const std::string& value) const { gguf_set_val_str(header, key, value.c_str()); }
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

/// Returns the bytes that precede the tensors' data.
std::string header_of(const Metadata& metadata, const std::vector<Tensor>& tensors, const FileType& type) {
  const gguf_context_ptr header(gguf_init_empty());
  for (const auto& [key, value] : metadata) std::visit(KeySetter{header.get(), key.c_str()}, value);
  gguf_set_val_u32(header.get(), "general.file_type", type.number);
  gguf_set_val_u32(header.get(), "general.quantization_version", GGML_QNT_VERSION);
  const ggml_context_ptr shapes(ggml_init(
      {.mem_size = tensors.size() * ggml_tensor_overhead(), .mem_buffer = nullptr, .no_alloc = true}));
  for (const Tensor& tensor : tensors) {
    const std::vector<int64_t> innermost_first(tensor.shape.rbegin(), tensor.shape.rend());
    ggml_tensor* described =
        ggml_new_tensor(shapes.get(), type_of(tensor, type.matrices),
                        static_cast<int>(innermost_first.size()), innermost_first.data());
    gguf_add_tensor(header.get(), ggml_set_name(described, tensor.name.c_str()));
  }
  std::string bytes(gguf_get_meta_size(header.get()), '\0');
  gguf_get_meta_data(header.get(), bytes.data());
  return bytes;
}

void append(File& file, const Tensor& tensor, ggml_type type) {
  constexpr int64_t kRowsAtOnce = 1024;
  constexpr float kLargestF16 = 65504;
  const at::Tensor values = tensor.values().reshape(tensor.shape).contiguous();
  if (type == GGML_TYPE_F16 &&
      std::max(values.max().item<float>(), -values.min().item<float>()) > kLargestF16)
    throw InputError("{} has values that are too large for f16; use --gguf bf16", tensor.name);
  const int64_t width = tensor.shape.back(), rows = values.numel() / width;
  std::string bytes;
  for (int64_t row = 0; row < rows; row += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - row);
    bytes.resize(count * ggml_row_size(type, width));
    ggml_quantize_chunk(type, values.const_data_ptr<float>() + row * width, bytes.data(), 0, count, width,
                        nullptr);
    file.write(bytes);
  }
  const size_t size = rows * ggml_row_size(type, width);
  file.write(std::string(GGML_PAD(size, GGUF_DEFAULT_ALIGNMENT) - size, '\0'));
}

}  // namespace

void write(const fs::path& path, const Metadata& metadata, const std::vector<Tensor>& tensors,
           const std::string& type) {
  const FileType& stored = file_type(type);
  remove_partials(path);
  const fs::path partial = partial_path(path);
  try {
    File file(partial, File::Mode::write);
    file.write(header_of(metadata, tensors, stored));
    Progress progress("writing the tensors", std::ssize(tensors));
    for (int64_t done = 0; const Tensor& tensor : tensors) {
      append(file, tensor, type_of(tensor, stored.matrices));
      progress.advance_to(++done);
    }
    file.sync();
  } catch (...) {
    fs::remove(partial);
    throw;
  }
  publish(partial, path);
}

}  // namespace prefopt::gguf
