#include "data/sources/source_files.h"

#include <algorithm>

#include "base/quantities.h"
#include "data/hub/dataset_source.h"
#include "data/sources/hub_path.h"

namespace prefopt {
namespace {

void refuse_choices(const Source& source) {
  if (source.subset || source.split)
    throw InputError(
        "`subset` and `split` have no effect where the files are named; remove them, or name a folder");
}

std::vector<std::string> rows_matching(const Listing& listing, const std::string& pattern) {
  std::vector<std::string> names = listing.matching(pattern);
  std::erase_if(names, is_side_file);
  return names;
}

/// The selected files of a listing. `prefix` goes before each name in error messages.
SourceFiles files_of(const Source& source, const Listing& listing, const Selection& selection,
                     const fs::path& prefix) {
  if (selection.names.empty()) throw InputError("no file matches");
  SourceFiles found{
      fmt::format("{} ({}{}{})", source.path, selection.description,
                  selection.description.empty() ? "" : ", ", counted(std::ssize(selection.names), "file")),
      {}};
  for (const std::string& name : selection.names)
    found.files.push_back({prefix / name, [locate = listing.locate, name] { return locate(name); }});
  return found;
}

SourceFiles find_on_hub(const Source& source, Purpose purpose, const HubSettings& hub) {
  const auto [id, stated, path] = HubPath(source.path);
  if (!is_hub_id(id) || id.find('/') == std::string::npos)
    throw InputError("expected {}org/name, with a path or without", kHubPrefix);
  if (stated && source.revision) throw InputError("the revision is given twice; keep one");
  const std::string revision = plain_revision(stated.value_or(source.revision.value_or("main")));

  const auto dataset = std::make_shared<const DatasetSource>(id, revision, hub);
  Listing all{dataset->names(), [dataset](const std::string& name) { return dataset->require(name); }};
  std::ranges::sort(all.names);
  const fs::path prefix = std::string(kHubPrefix) + id;
  if (all.has(path) || has_wildcard(path)) {
    refuse_choices(source);
    return files_of(source, all, {all.has(path) ? std::vector{path} : rows_matching(all, path), ""}, prefix);
  }
  const Listing folder = all.within(path);
  if (folder.names.empty()) throw InputError("the data set has no file or folder \"{}\"", path);
  if (revision == kParquetBranch)
    return files_of(source, folder, select_converted(folder, source, purpose), prefix / path);
  if (!all.matching("*.py").empty() && std::ranges::none_of(all.names, is_data_file)) {
    throw InputError(
        "this data set is a Python script, which is never run; the hub's copy as Parquet, if it has one, is "
        "{}@~parquet",
        prefix.string());
  }
  return files_of(source, folder, select_files(folder, source, purpose), prefix / path);
}

SourceFiles find_by_glob(const Source& source, const fs::path& path) {
  refuse_choices(source);
  fs::path folder;
  fs::path pattern;
  std::error_code unreadable;
  for (const fs::path& part : path) {
    const bool plain =
        pattern.empty() && (!has_wildcard(part.string()) || fs::is_directory(folder / part, unreadable));
    (plain ? folder : pattern) /= part;
  }
  const bool deep = pattern.string().find("**") != std::string::npos;
  const Listing listing =
      deep ? list_folder(folder)
           : list_folder(folder, static_cast<int>(std::distance(pattern.begin(), pattern.end())));
  return files_of(source, listing, {rows_matching(listing, pattern), ""}, folder);
}

}  // namespace

SourceFiles find_files(const Source& source, Purpose purpose, const HubSettings& hub) {
  const fs::path path = expand_home(source.path);
  std::error_code unreadable;
  const bool exists = fs::exists(path, unreadable);
  return at_place(source.path, [&]() -> SourceFiles {
    if (source.is_on_hub()) return find_on_hub(source, purpose, hub);
    if (source.path.starts_with("http://") || source.path.starts_with("https://"))
      throw InputError("a URL is not read; download the file, or write {}org/name for a data set on the hub",
                       kHubPrefix);
    if (source.revision) throw InputError("`revision` has no effect on local files; remove it");
    if (!exists && has_wildcard(source.path)) return find_by_glob(source, path);
    if (fs::is_directory(path, unreadable)) {
      const Listing listing = list_folder(path);
      return files_of(source, listing, select_files(listing, source, purpose), path);
    }
    if (!exists && is_hub_id(source.path) && path.has_parent_path() && !path.has_extension() &&
        !fs::exists(path.parent_path(), unreadable))
      throw InputError("no such file or folder; for a data set on the hub, write {}{}", kHubPrefix,
                       source.path);
    refuse_choices(source);
    return {source.path, {{path, [path] { return fs::path(path); }}}};
  });
}

}  // namespace prefopt
