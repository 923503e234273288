// Takes the place of workbook_records.cpp in a build without libzip and pugixml.

#include "data/readers/readers.h"

namespace prefopt {

std::unique_ptr<RecordReader> read_workbook(const fs::path& /*path*/, const std::string& name,
                                            const WantedColumns& /*columns*/) {
  throw InputError(
      "{}: this is a zip archive or a workbook, and this build reads neither; unpack it, or save it as CSV",
      name);
}

}  // namespace prefopt
