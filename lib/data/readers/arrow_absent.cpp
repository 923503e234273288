// Takes the place of arrow_records.cpp in a build without Apache Arrow.

#include "data/readers/readers.h"

namespace prefopt {

std::unique_ptr<RecordReader> read_arrow(const fs::path& /*path*/, const std::string& name,
                                         ArrowFormat /*format*/, const WantedColumns& /*columns*/) {
  throw InputError("{}: this build reads no Parquet or Arrow; build with PREFOPT_PARQUET on, or use JSONL",
                   name);
}

}  // namespace prefopt
