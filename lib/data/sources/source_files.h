#pragma once

#include "data/hub/hub_client.h"
#include "data/sources/catalogue.h"

namespace prefopt {

/// A file of rows. One on the hub is fetched only when its path is asked for.
struct DataFile {
  std::string name;  ///< the name that error messages show
  std::function<fs::path()> path;
};

struct SourceFiles {
  std::string description;  ///< the source's path, with the chosen subset and split
  std::vector<DataFile> files;
};

/// The files of a source, sorted by name: a file, a glob, a folder or
/// `hf://datasets/org/name[@revision][/path]`.
SourceFiles find_files(const Source& source, Purpose purpose, const HubSettings& hub);

}  // namespace prefopt
