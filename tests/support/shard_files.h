#pragma once

#include "formats/shards.h"
#include "support/files.h"

namespace prefopt::test {

struct StoredPiece {
  std::string name;
  std::string dtype;
  Box box;
  std::string bytes;
};

/// One rank's file, written apart from the product's writer.
inline void write_shard(const fs::path& folder, int rank, const std::vector<StoredPiece>& pieces) {
  Json header;
  Json places = Json::object();
  std::string body;
  for (const auto& [name, dtype, box, bytes] : pieces) {
    header[name] = {
        {"dtype", dtype}, {"shape", box.sizes}, {"data_offsets", {body.size(), body.size() + bytes.size()}}};
    places[name]["saved_offsets"] = box.offsets;
    body += bytes;
  }
  header["__metadata__"] = {{"DCP_SHARDING_INFO", places.dump()}, {"DCP_VERSION", "1.0"}, {"format", "pt"}};
  const std::string text = header.dump();
  const uint64_t length = text.size();
  fs::create_directories(folder);
  File(folder / shard_name(rank), File::Mode::write)
      .write(std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + body);
}

/// A box of a tensor, by working out each element's index.
inline std::string cut_naively(const std::string& whole, const Extents& shape, const Box& box, size_t width) {
  std::string bytes;
  for (size_t flat = 0; flat < whole.size() / width; ++flat) {
    bool is_inside = true;
    auto left = static_cast<int64_t>(flat);
    for (size_t dimension = shape.size(); dimension-- > 0; left /= shape[dimension]) {
      const int64_t index = left % shape[dimension] - box.offsets[dimension];
      is_inside &= index >= 0 && index < box.sizes[dimension];
    }
    if (is_inside) bytes += whole.substr(flat * width, width);
  }
  return bytes;
}

}  // namespace prefopt::test
