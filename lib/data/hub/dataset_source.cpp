#include "data/hub/dataset_source.h"

#include "base/console/progress.h"
#include "base/json/json.h"
#include "base/quantities.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

constexpr int kListingFormat = 1;

/// The path of a commit's cached file list. The snapshot's folder holds only the files downloaded so far.
fs::path listing_path(const HubSettings& settings, const std::string& id, const std::string& commit) {
  return repository_cache(settings, "datasets/" + id) / ".prefopt-listings" / (commit + ".json");
}

/// Reads a cached file list; empty if it is missing or damaged.
std::vector<std::string> read_listing(const fs::path& path) {
  try {
    const Json listing = read_json_object(path);
    if (member(listing, "format_version") != kListingFormat) return {};
    return in_json_file(path, [&] { return listing.at("files").get<std::vector<std::string>>(); });
  } catch (const InputError&) {
    return {};
  }
}

void write_listing(const fs::path& path, const std::vector<std::string>& names) {
  try {
    fs::create_directories(path.parent_path());
    write_file_atomically(path, dump_json({{"format_version", kListingFormat}, {"files", names}}));
  } catch (const std::runtime_error& error) {
    warn(fmt::format("this data set will not be found offline ({}); set HF_HOME to a writable folder",
                     error.what()));
  }
}

/// The files that `hf download` or another tool has put in a snapshot's folder.
std::vector<std::string> names_in_snapshot(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::path& path : fs::recursive_directory_iterator(folder, absent)) {
    if (fs::is_regular_file(path)) names.push_back(path.lexically_relative(folder));
  }
  return names;
}

Snapshot::Resolver resolver(const HubSettings& settings, const std::string& id, const std::string& revision,
                            std::vector<std::string>& names, bool& is_listed) {
  const auto find_commit = [&](const HubClient& client, bool may_retry) {
    const std::vector<std::string> listed = client.list_files(revision, may_retry);
    for (const std::string& name : listed) {
      if (!stays_inside(name))
        throw InputError("{}: the file name \"{}\" leads outside its folder", id, excerpt(name));
    }
    const auto first = listed.empty() ? std::nullopt : client.look_up(revision, listed[0], may_retry).file;
    if (!first) throw InputError("the data set {} has no files at revision {}; check the name", id, revision);
    if (const fs::path path = listing_path(settings, id, first->commit); read_listing(path) != listed)
      write_listing(path, listed);
    names = listed;
    is_listed = true;
    return first->commit;
  };
  return {find_commit, [&](const fs::path& folder) {
            names = read_listing(listing_path(settings, id, folder.filename()));
            is_listed = !names.empty();
            if (!is_listed) names = names_in_snapshot(folder);
            return !names.empty();
          }};
}

}  // namespace

DatasetSource::DatasetSource(const std::string& id, const std::string& revision, const HubSettings& settings)
    : id_(id),
      snapshot_("datasets/" + id, revision, settings, resolver(settings, id, revision, names_, is_listed_)) {
  if (!is_listed_)
    notice(fmt::format("another tool cached the data set {}, so the cache's {} must stand for all of it", id_,
                       counted(std::ssize(names_), "file")));
}

fs::path DatasetSource::require(const std::string& name) const {
  snapshot_.fetch(name);
  fs::path path = snapshot_.folder() / name;
  if (fs::exists(path)) return path;
  throw InputError("cannot get {} of the data set {}; {}", name, id_,
                   snapshot_.is_online()
                       ? "the hub lists it but does not serve it"
                       : "run `prefopt prepare` with the hub in reach and HF_HUB_OFFLINE unset");
}

}  // namespace prefopt
