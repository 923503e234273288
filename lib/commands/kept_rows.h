#pragma once

#include <set>

#include "base/console/output_file.h"
#include "data/dataset/dataset.h"

namespace prefopt {

/// The file of `--write`: the training rows that are kept, in one standard shape.
class KeptRowsFile {
 public:
  /// Refuses a file that is not an earlier result, or that the config reads.
  KeptRowsFile(const std::string& name, const Config& config);

  /// The archive that the rows must be loaded with.
  [[nodiscard]] RowArchive* archive() { return &archive_; }
  /// Writes the training rows but those of `left_out`, and says how to train on them.
  void write(const Dataset& data, const std::set<int64_t>& left_out = {}) const;

 private:
  std::string name_;
  const Config& config_;
  OutputFile file_;
  RowArchive archive_;
};

}  // namespace prefopt
