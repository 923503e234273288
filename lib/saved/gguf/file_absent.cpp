// Takes the place of file_ggml.cpp in a build without ggml.

#include "base/error.h"
#include "saved/gguf/file.h"

namespace prefopt::gguf {
namespace {

[[noreturn]] void refuse_gguf() { throw InputError("this build has no GGUF; build with PREFOPT_GGUF on"); }

}  // namespace

void write(const fs::path& /*path*/, const Metadata& /*metadata*/, const std::vector<Tensor>& /*tensors*/) {
  refuse_gguf();
}

Reader::Reader(const fs::path& path) : file_(path, File::Mode::read) { refuse_gguf(); }
std::vector<std::string> Reader::texts(const std::string& /*key*/) const { refuse_gguf(); }
std::vector<int32_t> Reader::numbers(const std::string& /*key*/) const { refuse_gguf(); }
at::Tensor Reader::read_mxfp4(const std::string& /*name*/, at::IntArrayRef /*shape*/) const { refuse_gguf(); }
at::Tensor Reader::read(const std::string& /*name*/, at::IntArrayRef /*shape*/) const { refuse_gguf(); }

}  // namespace prefopt::gguf
