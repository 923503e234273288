#include "formats/shards.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "base/json/json.h"
#include "base/text/unicode.h"
#include "formats/safetensors_header.h"

namespace prefopt {
namespace {

constexpr const char* kShardingInfo = "DCP_SHARDING_INFO";
constexpr const char* kOffsets = "saved_offsets";
constexpr size_t kMostDimensions = 32;
constexpr int64_t kMostElements = int64_t{1} << 56;

std::vector<fs::path> safetensors_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    // macOS leaves a hidden "._" file beside each file that it copies.
    if (path.extension() == ".safetensors" && !path.filename().string().starts_with('.'))
      paths.push_back(path);
  }
  if (error)
    throw InputError("{}: cannot read: {}; name the folder of the shards", folder.string(), error.message());
  std::ranges::sort(paths);
  return paths;
}

Extents offsets_of(const LargeJson& sharding, const std::string& name) {
  const LargeJson& stated = member(member(sharding, name), kOffsets);
  const auto is_offset = [](const LargeJson& number) {
    return number.is_number_unsigned() && number < kMostElements;
  };
  if (!stated.is_array() || !std::ranges::all_of(stated, is_offset))
    throw InputError("{} does not say where {} starts; save the shards again", kShardingInfo, excerpt(name));
  return stated.get<Extents>();
}

/// The smallest shape that holds all the boxes, each of which has `dimensions` dimensions.
Extents bounding_shape(std::span<const Box> boxes, size_t dimensions) {
  Extents shape(dimensions);
  for (const Box& box : boxes) {
    for (size_t index = 0; index < dimensions; ++index)
      shape[index] = std::max(shape[index], box.offsets[index] + box.sizes[index]);
  }
  return shape;
}

}  // namespace

std::string shard_name(int64_t rank) {
  return fmt::format("shard-{:05}-model-00001-of-00001.safetensors", rank + 1);
}

std::string shard_header(std::span<const TensorInfo> pieces, std::span<const int64_t> first_rows) {
  LargeJson sharding = LargeJson::object();
  for (size_t index = 0; index < pieces.size(); ++index) {
    Extents offsets(pieces[index].shape.size());
    offsets.at(0) = first_rows[index];
    sharding[pieces[index].name][kOffsets] = offsets;
  }
  return safetensors_header(pieces, {{"DCP_VERSION", "1.0"}, {kShardingInfo, sharding.dump()}});
}

bool has_shards(const fs::path& folder) {
  return fs::is_directory(folder) && std::ranges::any_of(safetensors_in(folder), [](const fs::path& path) {
           return path.filename().string().starts_with("shard-");
         });
}

Shards::Shards(const fs::path& folder, const Shapes& known) {
  for (const fs::path& path : safetensors_in(folder)) add(files_.emplace_back(path, File::Mode::read));
  if (tensors_.empty())
    throw InputError("{} has no .safetensors file with a tensor; name the folder of the shards",
                     folder.string());
  for (auto& [name, tensor] : tensors_) {
    const auto stated = known.find(name);
    at_place(fmt::format("{}: {}", folder.string(), excerpt(name)),
             [&] { assemble(tensor, stated == known.end() ? nullptr : &stated->second); });
  }
}

void Shards::add(const File& file) {
  LargeJson metadata;
  const TensorEntries entries = read_safetensors_header(file, &metadata);
  in_json_file(file.path(), [&] {
    const auto text = member_or<std::string>(metadata, kShardingInfo, "");
    const auto sharding =
        text.empty() ? LargeJson() : at_place(kShardingInfo, [&] { return parse_json<LargeJson>(text); });
    for (const auto& [name, entry] : entries) {
      Box box{text.empty() ? Extents(entry.shape.size()) : offsets_of(sharding, name), entry.shape};
      if (box.sizes.size() > kMostDimensions)
        throw InputError("{} has more than {} dimensions", excerpt(name), kMostDimensions);
      if (box.is_empty()) box.offsets.resize(box.sizes.size());
      if (box.offsets.size() != box.sizes.size())
        throw InputError("{} has the shape {}, and cannot start at {}; save the shards again", excerpt(name),
                         box.sizes, box.offsets);
      Tensor& tensor = tensors_.try_emplace(name, TensorInfo{name, entry.dtype, {}}).first->second;
      if (entry.dtype != tensor.info.dtype) {
        throw InputError("{} is {} here, and {} in {}; the shards are not of one save", excerpt(name),
                         entry.dtype, tensor.info.dtype, tensor.pieces[0].file->path().string());
      }
      tensor.pieces.push_back({&file, entry.begin});
      tensor.boxes.push_back(std::move(box));
    }
  });
}

void Shards::assemble(Tensor& tensor, const Extents* known) {
  // Ignore empty pieces unless all are empty, since PyTorch gives them arbitrary offsets.
  std::vector<Box> boxes = tensor.boxes;
  if (!std::ranges::all_of(boxes, &Box::is_empty)) std::erase_if(boxes, std::mem_fn(&Box::is_empty));
  const size_t dimensions = boxes[0].sizes.size();
  for (const Box& box : boxes) {
    if (box.sizes.size() != dimensions)
      throw InputError("its pieces have the shapes {} and {}; the shards are not of one save", boxes[0].sizes,
                       box.sizes);
  }
  const Extents reach = bounding_shape(boxes, dimensions);
  if (known != nullptr && !std::ranges::equal(reach, *known, std::less_equal()))
    throw InputError("its pieces reach {}, but its shape is {}; the shards are of another model", reach,
                     *known);
  const Extents& shape = tensor.info.shape = known != nullptr ? *known : reach;
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(elements, extent, &elements) || elements > kMostElements)
      throw InputError("its pieces reach {}, which no file can hold; save the shards again", shape);
  }
  const auto [gap, overlaps] = examine_coverage(boxes, shape);
  if (gap)
    throw InputError("no shard holds {} of its {}; a file is missing, so copy them all again",
                     gap->describe(), shape);
  tensor.overlaps = overlaps;
}

std::vector<TensorInfo> Shards::tensors() const {
  std::vector<TensorInfo> infos;
  for (const auto& entry : tensors_) infos.push_back(entry.second.info);
  return infos;
}

const TensorInfo* Shards::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second.info;
}

void Shards::read(const std::string& name, int64_t begin, int64_t end, char* into) const {
  const Tensor& tensor = tensors_.at(name);
  const int64_t width = element_bytes(tensor.info.dtype);
  std::vector<bool> filled(tensor.overlaps ? end - begin : 0);
  std::string staged;
  for (size_t index = 0; index < tensor.pieces.size(); ++index) {
    if (tensor.boxes[index].is_empty()) continue;
    const Runs runs(tensor.boxes[index], tensor.info.shape);
    const int64_t first = runs.count_before(begin);
    const int64_t last = runs.count_before(end);
    if (first == last) continue;
    const auto& [file, first_byte] = tensor.pieces[index];
    const auto place = [&](int64_t flat) { return into + (flat - begin) * width; };
    if (!tensor.overlaps && first / runs.length() == (last - 1) / runs.length()) {
      runs.for_each(first, last, [&](int64_t flat, int64_t count) {
        file->read_at(first_byte + first * width, place(flat), count * width);
      });
      continue;
    }
    staged.resize(std::max<size_t>(staged.size(), (last - first) * width));
    file->read_at(first_byte + first * width, staged.data(), (last - first) * width);
    const char* next = staged.data();
    runs.for_each(first, last, [&](int64_t flat, int64_t count) {
      for (int64_t at = flat; tensor.overlaps && at < flat + count; ++at) {
        if (filled[at - begin] && std::memcmp(place(at), next + (at - flat) * width, width) != 0) {
          throw InputError(
              "{}: its piece {} of {} overlaps another file's, with other values; the shards are "
              "not of one save",
              file->path().string(), tensor.boxes[index].describe(), excerpt(name));
        }
        filled[at - begin] = true;
      }
      std::memcpy(place(flat), next, count * width);
      next += count * width;
    });
  }
}

}  // namespace prefopt
