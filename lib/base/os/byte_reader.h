#pragma once

#include <memory>
#include <string>

#include "base/os/files.h"

struct z_stream_s;

namespace prefopt {

/// Reads a file or a pipe in pieces, inflating it if it is gzipped. It avoids gzread, which silently drops
/// whatever follows the last gzip stream.
class ByteReader {
 public:
  explicit ByteReader(const fs::path& path);
  ByteReader(const ByteReader&) = delete;
  ByteReader& operator=(const ByteReader&) = delete;
  ~ByteReader();

  /// The next piece of the content; empty at the end.
  std::string next();

 private:
  std::string read_piece();
  std::string inflate_piece();

  File file_;
  std::string input_;
  std::unique_ptr<z_stream_s> inflater_;  ///< null for a plain file
  bool within_stream_ = false;
};

}  // namespace prefopt
