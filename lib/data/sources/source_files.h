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

/// Lists a source's files by name. A source is a file, glob, folder or `hf://datasets/org/name[@rev][/path]`.
SourceFiles find_files(const Source& source, Purpose purpose, const HubSettings& hub);

}  // namespace prefopt
