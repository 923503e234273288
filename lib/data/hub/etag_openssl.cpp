#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <vector>

#include "base/error.h"
#include "data/hub/etag.h"

namespace prefopt {
namespace {

std::string hash_of_file(const EVP_MD* algorithm, std::string_view prefix, const fs::path& path) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || EVP_DigestInit(state.get(), algorithm) != 1)
    throw RunError("OpenSSL cannot compute a checksum");
  EVP_DigestUpdate(state.get(), prefix.data(), prefix.size());
  File file(path, File::Mode::read);
  std::vector<unsigned char> bytes(size_t{1} << 20);
  while (const int64_t count = file.read_some(bytes.data(), std::ssize(bytes)))
    EVP_DigestUpdate(state.get(), bytes.data(), count);
  bytes.resize(EVP_MD_get_size(algorithm));
  EVP_DigestFinal(state.get(), bytes.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

}  // namespace

bool matches_etag(const fs::path& path, const std::string& etag) {
  if (etag.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  if (etag.size() == 64) return hash_of_file(EVP_sha256(), "", path) == etag;
  if (etag.size() != 40) return true;
  const std::string blob_header = fmt::format("blob {}{}", fs::file_size(path), '\0');
  // Some mirrors state the SHA-1 of the bare content.
  return hash_of_file(EVP_sha1(), blob_header, path) == etag || hash_of_file(EVP_sha1(), "", path) == etag;
}

}  // namespace prefopt
