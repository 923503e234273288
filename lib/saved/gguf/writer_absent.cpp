// Takes the place of writer_ggml.cpp in a build without ggml.

#include "base/error.h"
#include "saved/gguf/writer.h"

namespace prefopt::gguf {

void write(const fs::path& /*path*/, const Metadata& /*metadata*/, const std::vector<Tensor>& /*tensors*/,
           const std::string& /*type*/) {
  throw InputError("this build writes no GGUF; build with PREFOPT_GGUF on");
}

}  // namespace prefopt::gguf
