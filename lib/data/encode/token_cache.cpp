#include "data/encode/token_cache.h"

#include <algorithm>

#include "base/console/progress.h"
#include "base/os/cache_files.h"
#include "base/os/machine.h"
#include "tokenising_version.h"

namespace prefopt {
namespace {

std::string key_of(const SourceFiles& source, const EncodingSettings& settings, const Encoder& encoder) {
  Digest digest;
  digest.add_field(kTokenisingVersion);
  settings.describe_to(digest);
  encoder.describe_to(digest);
  for (const DataFile& each : source.files) {
    const File file(each.path(), File::Mode::read);
    digest.add_field(fmt::format("{} {}", each.name, file.size()));
    digest.add_bytes(file, file.size());
  }
  return digest.hex();
}

std::optional<EncodedSource> open_entry(const File& file, const std::string& key) {
  auto opened = open_token_file(file);
  if (!opened || member(opened->notes, "key") != key) return std::nullopt;
  auto report = opened->notes.at("report").get<EncodingReport>();
  opened->notes.clear();
  report.apply_pooling(opened->examples);
  return EncodedSource{std::move(*opened), std::move(report)};
}

std::optional<EncodedSource> find_entry(const fs::path& path, const std::string& key) {
  if (!use_cache_entry(path)) return std::nullopt;
  auto entry = open_entry(File(path, File::Mode::read), key);
  if (!entry) {
    warn(fmt::format("the cached tokens in {} are damaged; tokenising again", path.string()));
    return std::nullopt;
  }
  entry->from_cache = true;
  return entry;
}

EncodedSource reopened(const File& file, const std::string& key) {
  auto entry = open_entry(file, key);
  if (!entry) throw RunError("{}: does not read back as it was written", file.path().string());
  return std::move(*entry);
}

}  // namespace

EncodedSource load_tokens(const SourceFiles& source, const EncodingSettings& settings, const Encoder& encoder,
                          int threads) {
  const Waiting waiting("reading " + source.description);
  const auto fill = [&](File& file, const std::string& key) {
    TokenWriter writer(file);
    const EncodingReport report = encode_source(source, settings, encoder, threads, writer);
    writer.finish({{"key", key}, {"report", report}});
  };
  const auto can_be_read_twice = [](const DataFile& file) {
    std::error_code unreadable;
    return fs::is_regular_file(file.path(), unreadable);
  };
  if (!settings.max_rows && !settings.is_private && settings.archive == nullptr &&
      std::ranges::all_of(source.files, can_be_read_twice)) {
    const std::string key = key_of(source, settings, encoder);
    const fs::path path = cache_folder() / "tokens" / (key + ".tokens");
    if (auto entry = find_entry(path, key)) return std::move(*entry);
    try {
      const PartialEntry partial(path);
      File file(partial.path, File::Mode::write);
      fill(file, key);
      file.sync();
      EncodedSource entry = reopened(File(partial.path, File::Mode::read), key);
      // The files may have changed while they were read.
      if (key_of(source, settings, encoder) == key) publish(partial.path, path);
      return entry;
    } catch (const RunError& error) {
      warn(fmt::format(
          "tokens are kept in memory and not cached ({}); set PREFOPT_CACHE to a folder with room",
          error.what()));
    }
  }
  File file = File::in_memory();
  fill(file, "");
  return reopened(file, "");
}

}  // namespace prefopt
