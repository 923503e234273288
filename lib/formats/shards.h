#pragma once

#include <deque>
#include <map>

#include "formats/box.h"
#include "formats/safetensors_writer.h"

// Sharded safetensors as PyTorch's HuggingFaceStorageWriter lays them out: each file holds boxes of tensors,
// and its metadata says where each box starts. Neither a tensor's whole shape nor the count of files is
// stored.
namespace prefopt {

/// Whole shapes by tensor name.
using Shapes = std::map<std::string, Extents>;

/// The file of a rank, which counts from 0.
std::string shard_name(int64_t rank);
/// The header of such a file. Each piece starts at its row of `first_rows`, and has whole rows.
std::string shard_header(std::span<const TensorHead> pieces, std::span<const int64_t> first_rows);
/// Whether a folder has a file that is named as a shard.
bool has_shards(const fs::path& folder);

/// The safetensors files of a folder, as whole tensors. A file that says nothing of sharding holds whole
/// ones.
class Shards {
 public:
  /// Reads the headers, and checks that each tensor's pieces have one type and leave no gap. A tensor that is
  /// not in `known` is taken to end where its pieces do.
  explicit Shards(const fs::path& folder, const Shapes& known = {});

  [[nodiscard]] std::vector<TensorHead> tensors() const;
  /// Null if there is none of that name.
  [[nodiscard]] const TensorHead* find(const std::string& name) const;
  [[nodiscard]] int64_t file_count() const { return std::ssize(files_); }

  /// Copies a tensor's elements `[begin, end)`, with one read for each piece that has some of them. It needs
  /// as much memory again. Refuses pieces that overlap there and differ.
  void read(const std::string& name, int64_t begin, int64_t end, char* into) const;

 private:
  struct Piece {
    const File* file;
    int64_t first_byte;
  };
  struct Tensor {
    TensorHead head;
    std::vector<Piece> pieces{};
    std::vector<Box> boxes{};  ///< of the pieces
    bool overlaps = false;
  };

  void add(const File& file);
  static void assemble(Tensor& tensor, const Extents* known);

  std::deque<File> files_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace prefopt
