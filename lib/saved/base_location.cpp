#include "saved/base_location.h"

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/os/cache_files.h"
#include "base/os/machine.h"
#include "base/os/text_file.h"
#include "report/findings/local_paths.h"
#include "report/run_files.h"

namespace prefopt {
namespace {

fs::path base_entry(const std::string& name, const std::string& digest) {
  return cache_folder() / "bases" / (digest_of(name + " " + digest) + ".path");
}

std::string local_name(const fs::path& folder) { return "./" + last_part_of(fs::absolute(folder)); }

}  // namespace

std::string published_name(const ModelSource& base) {
  return base.commit().empty() ? local_name(base.folder()) : base.name();
}

void remember_base(const ModelSource& base, const std::string& digest) {
  if (!base.commit().empty()) return;
  try {
    // An adapter that has lost its prefopt.json has no digest, and gets the latest base of that name.
    for (const std::string& known : {digest, std::string()}) {
      const fs::path entry = base_entry(published_name(base), known);
      const PartialEntry partial(entry);
      write_file(partial.path, fs::absolute(base.folder()).lexically_normal().string());
      publish(partial.path, entry);
    }
  } catch (const RunError&) {
    return;  // Without the cache, the user names the base with --base.
  }
}

std::string locate_base(const std::string& name, const std::string& digest,
                        const std::optional<fs::path>& run) {
  constexpr size_t kLongestPath = 1 << 16;
  const fs::path cached = base_entry(name, digest);
  use_cache_entry(cached);
  for (const fs::path& record : {run ? *run / run_files::kBasePath : fs::path(), cached}) {
    std::error_code absent;
    std::string folder = fs::is_regular_file(record, absent) ? read_text(record, kLongestPath) : "";
    if (!fs::is_directory(folder, absent) || local_name(folder) != name) continue;
    if (digest.empty() && fs::is_directory(name, absent)) break;
    if (digest.empty())
      notice(fmt::format("the adapter's base {} is taken to be {}; --base names another", name, folder));
    return folder;
  }
  return name;
}

}  // namespace prefopt
