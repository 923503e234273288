#pragma once

#include "data/catalogue.h"
#include "hub/hub_client.h"

namespace prefopt {

/// A file of rows. One on the hub is fetched only when its path is asked for.
struct DataFile {
  std::string name;  ///< for messages
  std::function<fs::path()> path;
};

struct SourceFiles {
  std::string description;  ///< the source's path, and what was chosen of it
  std::vector<DataFile> files;
};

/// A file, a glob, a folder or `hf://datasets/org/name[@revision][/path]`, as files in the order of their
/// names.
SourceFiles find_files(const Source& source, Purpose purpose, const HubSettings& hub);

}  // namespace prefopt
