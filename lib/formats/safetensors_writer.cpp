#include "formats/safetensors_writer.h"

#include <numeric>

#include "base/arithmetic.h"
#include "base/json/json.h"
#include "formats/tensor_entry.h"

namespace prefopt {

int64_t TensorInfo::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t TensorInfo::bytes() const { return elements() * element_bytes(dtype); }

std::string safetensors_header(std::span<const TensorInfo> tensors,
                               const std::map<std::string, std::string>& metadata) {
  LargeJson header{{"__metadata__", metadata}};
  header["__metadata__"]["format"] = "pt";
  int64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = header.dump();
  constexpr int64_t kLengthBytes = sizeof(int64_t);
  const int64_t length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

std::string safetensors_name(Weights kind) {
  return kind == Weights::model ? "model.safetensors" : "adapter_model.safetensors";
}

void write_weight_files(const fs::path& folder, std::span<const TensorInfo> tensors, const FileSplit& split,
                        const std::function<void(File& file, size_t tensor)>& append) {
  const bool is_model = split.kind == Weights::model;
  std::vector<size_t> ends;
  int64_t total = 0;
  for (int64_t filled = 0; const TensorInfo& tensor : tensors) {
    if (ends.empty() || (is_model && filled + tensor.bytes() > split.most_bytes)) {
      ends.push_back(ends.empty() ? 0 : ends.back());
      filled = 0;
    }
    ++ends.back();
    filled += tensor.bytes();
    total += tensor.bytes();
  }

  const bool indexed = is_model && (split.always_index || ends.size() > 1);
  LargeJson index{{"metadata", {{"total_size", total}}}};
  for (size_t number = 1, next = 0; number <= ends.size(); ++number) {
    const std::string name = indexed ? fmt::format("model-{:05}-of-{:05}.safetensors", number, ends.size())
                                     : safetensors_name(split.kind);
    File file(folder / name, File::Mode::write);
    file.write(safetensors_header(tensors.subspan(next, ends[number - 1] - next)));
    for (; next < ends[number - 1]; ++next) {
      append(file, next);
      index["weight_map"][tensors[next].name] = name;
    }
    file.sync();
  }
  if (indexed) write_file(folder / (safetensors_name(split.kind) + kIndexEnding), index.dump(2) + "\n");
}

}  // namespace prefopt
