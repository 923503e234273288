#pragma once

#include <deque>
#include <map>

#include "formats/box.h"
#include "formats/safetensors_writer.h"

// Sharded safetensors as PyTorch's HuggingFaceStorageWriter writes them. A file holds boxes of tensors, and
// its metadata says where each starts. Neither a tensor's whole shape nor the number of files is stored.
namespace prefopt {

/// Whole shapes by tensor name.
using Shapes = std::map<std::string, Extents>;

/// The name of a rank's shard file. Ranks count from 0.
std::string shard_name(int64_t rank);
/// A shard file's header. Each piece is a slice along dimension 0, starting at its entry in `first_rows`.
std::string shard_header(std::span<const TensorInfo> pieces, std::span<const int64_t> first_rows);
/// Whether a folder has a file that is named as a shard.
bool has_shards(const fs::path& folder);

/// A folder's safetensors files, read as whole tensors. A file with no sharding metadata holds whole ones.
class Shards {
 public:
  /// Reads the headers, and checks that each tensor's pieces have one type and leave no gap. A tensor that is
  /// not in `known` is taken to end where its pieces do.
  explicit Shards(const fs::path& folder, const Shapes& known = {});

  [[nodiscard]] std::vector<TensorInfo> tensors() const;
  /// The tensor called `name`; null if there is none.
  [[nodiscard]] const TensorInfo* find(const std::string& name) const;
  [[nodiscard]] int64_t file_count() const { return std::ssize(files_); }

  /// Copies a tensor's elements `[begin, end)`, with one read for each piece that has some of them. It may
  /// allocate a buffer of that size. Refuses pieces that overlap in that range and differ.
  void read(const std::string& name, int64_t begin, int64_t end, char* into) const;

 private:
  struct Piece {
    const File* file;
    int64_t first_byte;
  };
  struct Tensor {
    TensorInfo info;
    std::vector<Piece> pieces{};
    std::vector<Box> boxes{};  ///< the box of each piece
    bool overlaps = false;
  };

  void add(const File& file);
  static void assemble(Tensor& tensor, const Extents* known);

  std::deque<File> files_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace prefopt
