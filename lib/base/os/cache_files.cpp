#include "base/os/cache_files.h"

#include <fmt/format.h>
#include <unistd.h>

#include <random>
#include <set>
#include <utility>

namespace prefopt {
namespace {

void evict_old_entries(const fs::path& folder, const fs::path& extension) {
  using namespace std::chrono_literals;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const bool is_whole = entry.path().extension() == extension;
    const auto written = entry.last_write_time(ignored);
    if (ignored || (!is_whole && entry.path().extension() != ".partial")) continue;
    if (fs::file_time_type::clock::now() - written > (is_whole ? 30 * 24h : 24h))
      fs::remove(entry.path(), ignored);
  }
}

/// Makes an entry's folder private and evicts old entries, once: a scan per entry would take quadratic time.
void tidy_folder_once(const fs::path& entry) {
  static std::set<fs::path> seen;
  std::error_code ignored;
  if (!fs::is_directory(entry.parent_path(), ignored) || !seen.insert(entry.parent_path()).second) return;
  fs::permissions(entry.parent_path(), fs::perms::owner_all, ignored);
  evict_old_entries(entry.parent_path(), entry.extension());
}

}  // namespace

bool use_cache_entry(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || ::access(path.c_str(), R_OK) != 0) return false;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  tidy_folder_once(path);
  return true;
}

PartialEntry::PartialEntry(const fs::path& whole)
    : path(fmt::format("{}.{:08x}.partial", whole.string(), std::random_device()())) {
  std::error_code ignored;
  fs::create_directories(whole.parent_path(), ignored);
  tidy_folder_once(whole);
}

PartialEntry::~PartialEntry() { ::unlink(path.c_str()); }

}  // namespace prefopt
