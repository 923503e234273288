#include "data/token_cache.h"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/machine.h"
#include "base/progress.h"
#include "tokenising_version.h"

namespace prefopt {
namespace {

using namespace std::chrono_literals;

std::string key_of(const SourceFiles& source, const Tokenising& settings, const Encoder& encoder) {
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

std::optional<TokenisedSource> open_entry(const File& file, const std::string& key) {
  auto opened = open_token_file(file);
  if (!opened || member(opened->notes, "key") != key) return std::nullopt;
  auto report = opened->notes.at("report").get<TokenisingReport>();
  opened->notes.clear();
  return TokenisedSource{std::move(*opened), std::move(report)};
}

std::optional<TokenisedSource> find_entry(const fs::path& path, const std::string& key) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || ::access(path.c_str(), R_OK) != 0) return std::nullopt;
  auto entry = open_entry(File(path, File::Mode::read), key);
  if (!entry) {
    warn(fmt::format("the cached tokens in {} are damaged; tokenising again", path.string()));
    return std::nullopt;
  }
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  entry->from_cache = true;
  return entry;
}

/// Entries that no run has opened for a month, and what a killed run left. A run that has one mapped keeps
/// it.
void remove_stale(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path ending = entry.path().extension();
    const auto written = entry.last_write_time(ignored);
    if (ignored || (ending != ".tokens" && ending != ".partial")) continue;
    if (fs::file_time_type::clock::now() - written > (ending == ".tokens" ? 30 * 24h : 24h))
      fs::remove(entry.path(), ignored);
  }
}

/// Removes a file that was not renamed away.
struct Partial {
  explicit Partial(const fs::path& whole)
      : path(fmt::format("{}.{:08x}.partial", whole.string(), std::random_device()())) {}
  Partial(const Partial&) = delete;
  Partial& operator=(const Partial&) = delete;
  ~Partial() { ::unlink(path.c_str()); }

  fs::path path;
};

TokenisedSource reopened(const File& file, const std::string& key) {
  auto entry = open_entry(file, key);
  if (!entry) throw RunError("{}: does not read back as it was written", file.path().string());
  return std::move(*entry);
}

}  // namespace

TokenisedSource load_tokens(const SourceFiles& source, const Tokenising& settings, const Encoder& encoder,
                            int threads) {
  const auto fill = [&](File& file, const std::string& key) {
    TokenWriter writer(file);
    const TokenisingReport report = tokenise(source, settings, encoder, threads, writer);
    writer.finish({{"key", key}, {"report", report}});
  };
  const auto can_be_read_twice = [](const DataFile& file) {
    std::error_code unreadable;
    return fs::is_regular_file(file.path(), unreadable);
  };
  if (!settings.max_rows && !settings.is_private && std::ranges::all_of(source.files, can_be_read_twice)) {
    const std::string key = key_of(source, settings, encoder);
    const fs::path path = cache_folder() / "tokens" / (key + ".tokens");
    if (auto entry = find_entry(path, key)) return std::move(*entry);
    try {
      std::error_code ignored;
      fs::create_directories(path.parent_path(), ignored);
      remove_stale(path.parent_path());
      const Partial partial(path);
      File file(partial.path, File::Mode::write);
      fill(file, key);
      file.sync();
      TokenisedSource entry = reopened(File(partial.path, File::Mode::read), key);
      if (key_of(source, settings, encoder) == key)
        publish(partial.path, path);  // unless the files changed meanwhile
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
