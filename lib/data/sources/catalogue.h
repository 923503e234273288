#pragma once

#include "config/config.h"
#include "data/sources/listing.h"

namespace prefopt {

/// Whether a source is for training or evaluation, which decides the split where none is named.
enum class Purpose : uint8_t { train, eval };

struct Selection {
  std::vector<std::string> names;
  std::string description;  ///< the subset and split, for people; may be empty
};

/// The files of the subset and split that `source` asks for, as the `datasets` library finds them: from the
/// files of `save_to_disk`, from `configs` in a README, or from the names of files and folders. A choice that
/// is ambiguous is an InputError that lists the options.
Selection select_files(const Listing& listing, const Source& source, Purpose purpose);

/// Whether a file of a data set holds no rows of its own: a card, metadata, or a cache of `Dataset.map`.
bool is_side_file(const std::string& name);
/// Whether a file has the name of a known format, and is not a side file.
bool is_data_file(const std::string& name);

/// Selects files from the hub's Parquet branch, where they are named "subset/split/0000.parquet".
Selection select_converted(const Listing& listing, const Source& source, Purpose purpose);

}  // namespace prefopt
