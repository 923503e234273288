#pragma once

#include "base/os/files.h"

namespace prefopt {

/// A file that a user names for a command's result. It is checked when the command starts, so that no work is
/// wasted and a mistyped name can overwrite only an earlier result.
class OutputFile {
 public:
  /// An existing file must be empty or start with `signature`, as the results of this kind do.
  OutputFile(const std::string& name, std::string_view signature);

  /// Writes the file atomically, unless it is a pipe or a device.
  void write(std::string_view content, Readers readers = Readers::anyone) const;
  /// Writes the file as `fill` gives it, for content that may be too large to hold.
  void write(const std::function<void(File&)>& fill, Readers readers) const;
  /// Writes the file, and first moves an earlier file that differs to a numbered name.
  void write_and_keep_earlier(std::string_view content) const;

 private:
  fs::path path_;
  bool is_stream_;
};

}  // namespace prefopt
