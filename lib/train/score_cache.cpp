#include "train/score_cache.h"

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/error.h"
#include "base/os/cache_files.h"
#include "base/os/machine.h"

namespace prefopt {
namespace {

/// An entry is this line, a checksum of the key and the scores, and the scores as float64.
constexpr std::string_view kHeading = "prefopt scores 1\n";
constexpr auto kHeaderBytes = static_cast<int64_t>(kHeading.size() + Digest::kDigits);

fs::path path_of(const std::string& key) { return cache_folder() / "references" / (key + ".scores"); }

std::string header_of(const std::string& key, std::span<const double> scores) {
  Digest checksum;
  checksum.add_field(key);
  checksum.add_field(bytes_in(scores));
  return std::string(kHeading) + checksum.hex();
}

}  // namespace

std::string score_cache_key(const std::string& scorer, std::span<const Batch> batches) {
  Digest digest;
  digest.add_field(scorer);
  for (const Batch& batch : batches) {
    digest.add_field(std::to_string(batch.size()));
    for (const Example* example : batch) {
      digest.add_field(std::to_string(example->answers.size()));
      digest.add_field(bytes_in(example->prompt));
      for (const Answer& answer : example->answers) {
        digest.add_field(bytes_in(answer));
        digest.add_field(bytes_in(answer.weights));
      }
    }
  }
  return digest.hex();
}

std::optional<std::vector<double>> find_cached_scores(const std::string& key) {
  constexpr int64_t kLargestEntry = int64_t{1} << 30;
  const fs::path path = path_of(key);
  if (!use_cache_entry(path)) return std::nullopt;
  try {
    const File file(path, File::Mode::read);
    if (const int64_t bytes = file.size() - kHeaderBytes;
        bytes > 0 && bytes <= kLargestEntry && bytes % sizeof(double) == 0) {
      std::string header(kHeaderBytes, '\0');
      std::vector<double> scores(bytes / sizeof(double));
      file.read_at(0, header.data(), kHeaderBytes);
      file.read_at(kHeaderBytes, scores.data(), bytes);
      if (header == header_of(key, scores)) return scores;
    }
    warn(fmt::format("the cached scores in {} are damaged; scoring again", path.string()));
  } catch (const InputError& error) {
    warn(fmt::format("{}; scoring the reference again", error.what()));
  }
  return std::nullopt;
}

void cache_scores(const std::string& key, std::span<const double> scores) {
  try {
    const PartialEntry partial(path_of(key));
    write_file(partial.path, header_of(key, scores).append(bytes_in(scores)));
    publish(partial.path, path_of(key));
  } catch (const std::runtime_error& error) {
    warn(fmt::format("the reference's scores are not cached ({}); set PREFOPT_CACHE to a folder with room",
                     error.what()));
  }
}

}  // namespace prefopt
