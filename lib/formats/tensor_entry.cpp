#include "formats/tensor_entry.h"

#include "base/error.h"
#include "base/text/unicode.h"

namespace prefopt {

int64_t element_bytes(const std::string& dtype) {
  if (dtype == "BOOL" || dtype.starts_with("F8_") || dtype == "I8" || dtype == "U8") return 1;
  for (const int64_t bytes : {2, 4, 8}) {
    if (dtype.ends_with(std::to_string(8 * bytes))) return bytes;
  }
  throw InputError("the dtype \"{}\" is not supported", excerpt(dtype));
}

}  // namespace prefopt
