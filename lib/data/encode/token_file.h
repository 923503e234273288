#pragma once

#include <memory>
#include <optional>

#include "base/crypto/hash.h"
#include "base/json/json.h"
#include "data/example.h"

namespace prefopt {

// A token file holds one source's examples, and is memory-mapped. In order, it has all tokens, an entry for
// each example, notes in JSON, a footer with those three sizes and the format's version, and a checksum.

class TokenWriter {
 public:
  explicit TokenWriter(File& file) : file_(file) {}

  void add(const Encoded& example, int64_t row, const RowKeys& keys = {});
  void finish(const LargeJson& notes);

 private:
  void write(std::string_view bytes);

  File& file_;
  Digest checksum_;
  std::string pending_;
  std::string entries_;
  int64_t entry_count_ = 0;
  int64_t token_bytes_ = 0;
};

/// The memory that a file's examples are views of.
struct TokenMapping {
  /// Gives the tokens' pages back to the system, which reads them again when they are next used.
  void release_pages() const;

  std::shared_ptr<const char> memory;
  int64_t token_bytes = 0;
};

struct TokenFile {
  TokenMapping mapping;
  std::vector<Example> examples;
  LargeJson notes;
  std::string token_digest;  ///< a digest of the tokens alone, and so the same in every release
};

/// Maps a token file. Returns nothing if it is damaged or of another version.
std::optional<TokenFile> open_token_file(const File& file);

}  // namespace prefopt
