#include "data/sources/listing.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/error.h"

namespace prefopt {
namespace {

std::vector<std::string> parts_of(const std::string& path) {
  std::vector<std::string> parts;
  for (const fs::path& part : fs::path(path)) {
    if (!part.empty() && part != ".") parts.push_back(part);
  }
  return parts;
}

bool matches(const std::vector<std::string>& pattern, const std::vector<std::string>& name) {
  // reached[i]: whether the pattern so far matches the name's first i parts.
  std::vector<bool> reached(name.size() + 1);
  reached[0] = true;
  for (const std::string& part : pattern) {
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i <= name.size(); ++i) {
      if (part == "**") {
        next[i] = reached[i] || (i > 0 && next[i - 1]);
      } else if (i > 0 && reached[i - 1]) {
        next[i] = part == name[i - 1] || ::fnmatch(part.c_str(), name[i - 1].c_str(), FNM_PERIOD) == 0;
      }
    }
    reached = std::move(next);
  }
  return reached.back();
}

}  // namespace

bool Listing::has(const std::string& name) const { return std::ranges::binary_search(names, name); }

Listing Listing::within(const std::string& folder) const {
  if (folder.empty()) return *this;
  const std::string prefix = folder.ends_with('/') ? folder : folder + "/";
  Listing inner{{}, [prefix, outer = locate](const std::string& name) { return outer(prefix + name); }};
  for (const std::string& name : names) {
    if (name.starts_with(prefix)) inner.names.push_back(name.substr(prefix.size()));
  }
  return inner;
}

std::vector<std::string> Listing::matching(const std::string& pattern) const {
  const std::vector<std::string> parts = parts_of(pattern);
  std::vector<std::string> found;
  std::ranges::copy_if(names, std::back_inserter(found),
                       [&](const std::string& name) { return matches(parts, parts_of(name)); });
  return found;
}

Listing list_folder(const fs::path& folder, int depth) {
  constexpr int64_t kMostEntries = 200'000;
  Listing listing{{}, [folder](const std::string& name) { return folder / name; }};
  const fs::path root = folder.empty() ? "." : folder;
  try {
    int64_t entries = 0;
    const std::string inside = (fs::canonical(root) / "").string();
    std::set<std::string> targets;
    // A link such as `latest -> v2` would list the same files again.
    const auto repeats = [&](const fs::directory_entry& link) {
      if (!link.is_symlink()) return false;
      const std::string target = (fs::canonical(link) / "").string();
      return target.starts_with(inside) || inside.starts_with(target) || !targets.insert(target).second;
    };
    for (fs::recursive_directory_iterator entry(root, fs::directory_options::follow_directory_symlink), end;
         entry != end; ++entry) {
      if (++entries > kMostEntries)
        throw InputError("{}: has more than the limit of {} entries; name a folder inside it", root.string(),
                         kMostEntries);
      const std::string name = entry->path().filename();
      const bool hidden =
          name.starts_with('.') || name.starts_with("__") || (entry->is_directory() && repeats(*entry));
      if (hidden || entry.depth() + 1 >= depth) entry.disable_recursion_pending();
      // A broken link is listed, so that a missing shard is an error and not less data.
      if (!hidden && !entry->is_directory()) listing.names.push_back(entry->path().lexically_relative(root));
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError("{}: cannot read: {}", error.path1().empty() ? root.string() : error.path1().string(),
                     error.code().message());
  }
  std::ranges::sort(listing.names);
  return listing;
}

bool has_wildcard(std::string_view path) { return path.find_first_of("*?[") != std::string_view::npos; }

}  // namespace prefopt
