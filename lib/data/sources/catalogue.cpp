#include "data/sources/catalogue.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/console/progress.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"
#include "config/options/yaml_file.h"
#include "data/readers/records.h"

namespace prefopt {
namespace {

using FileNames = std::vector<std::string>;
/// File names by split. The split's name is empty where nothing tells the files apart.
using Splits = std::map<std::string, FileNames>;

template <class Map>
std::string keys_of(const Map& map) {
  FileNames keys;
  for (const auto& entry : map) keys.push_back(excerpt(entry.first));
  return fmt::to_string(fmt::join(keys, ", "));
}

FileNames data_files(FileNames names) {
  std::erase_if(names, std::not_fn(is_data_file));
  return names;
}

/// The split that a word of `text` stands for, or nothing.
std::string split_named_in(const std::string& text) {
  static const std::map<std::string, std::string> words{
      {"train", "train"},      {"training", "train"}, {"validation", "validation"},
      {"valid", "validation"}, {"dev", "validation"}, {"val", "validation"},
      {"test", "test"},        {"testing", "test"},   {"eval", "test"},
      {"evaluation", "test"}};
  constexpr const char* kSeparators = "-._ /0123456789";
  std::set<std::string> found;
  for (size_t begin = 0; (begin = text.find_first_not_of(kSeparators, begin)) != std::string::npos;) {
    const size_t end = text.find_first_of(kSeparators, begin);
    if (const auto word = words.find(to_lower(text.substr(begin, end - begin))); word != words.end())
      found.insert(word->second);
    begin = end;
  }
  return fmt::to_string(fmt::join(found, "+"));
}

/// The split in a name like "data/{split}-00000-of-00001.parquet"; empty for any other name.
std::string split_of_shard(const std::string& name) {
  constexpr size_t kFolder = std::string_view("data/").size();
  if (Listing{{name}, {}}.matching("data/?*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*").empty())
    return "";
  return name.substr(kFolder, name.rfind("-of-") - std::string_view("-00000").size() - kFolder);
}

Splits splits_by_name(const FileNames& files) {
  const auto by_words = [](const std::string& name) {
    const std::string by_folder = split_named_in(fs::path(name).parent_path());
    return by_folder.empty() ? split_named_in(fs::path(name).filename()) : by_folder;
  };
  for (const auto rule : {+split_of_shard, +by_words}) {
    Splits splits;
    for (const std::string& name : files) splits[rule(name)].push_back(name);
    if (splits.size() == 1 && splits.contains("")) continue;
    if (const auto others = splits.extract(""); others) {
      warn(
          fmt::format("{} of the data files, such as {}, are in no split and are not read; a glob reads them",
                      others.mapped().size(), others.mapped()[0]));
    }
    return splits;
  }
  return {{"", files}};
}

/// The shards that `save_to_disk` wrote to `folder`, and not the caches that `map` leaves beside them.
FileNames saved_files(const Listing& listing, const std::string& folder) {
  const auto require = [&](const std::string& name) {
    if (!listing.has(name)) throw InputError("{} is missing; copy the whole folder again", excerpt(name));
    return name;
  };
  const fs::path path = listing.locate(require(folder + "state.json"));
  const Json state = read_json_object(path);
  FileNames names;
  in_json_file(path, [&] {
    for (const Json& file : state.at("_data_files"))
      names.push_back(require(folder + file.at("filename").get<std::string>()));
  });
  return names;
}

Splits saved_splits(const Listing& listing) {
  const fs::path path = listing.locate("dataset_dict.json");
  const Json content = read_json_object(path);
  Splits splits;
  for (const std::string& name : in_json_file(path, [&] { return content.at("splits").get<FileNames>(); }))
    splits[name] = saved_files(listing, name + "/");
  return splits;
}

/// The entries of `configs` in the README's front matter, by name.
std::map<std::string, YAML::Node> declared_subsets(const Listing& listing) {
  constexpr size_t kMaxCardBytes = size_t{8} << 20;
  std::map<std::string, YAML::Node> subsets;
  if (!listing.has("README.md")) return subsets;
  LineReader lines(listing.locate("README.md"), kMaxCardBytes);
  if (trim(lines.next().value_or("")) != "---") return subsets;
  std::string front;
  while (const auto line = lines.next()) {
    if (trim_end(*line) == "---") break;
    if (front.append(*line).append("\n").size() > kMaxCardBytes)
      throw InputError("README.md: the front matter is larger than the limit of 8 MiB");
  }
  const YAML::Node card = parse_yaml(front);
  if (!card.IsMap()) return subsets;
  for (const YAML::Node& subset : card["configs"])
    subsets.emplace(subset["config_name"].as<std::string>("default"), subset);
  return subsets;
}

Splits declared_splits(const Listing& listing, const YAML::Node& subset) {
  const auto folder = subset["data_dir"].as<std::string>("");
  const std::string prefix = folder.empty() ? "" : folder + "/";
  Splits splits;
  const auto add = [&](const std::string& split, const YAML::Node& patterns) {
    for (const std::string& pattern :
         patterns.IsSequence() ? patterns.as<FileNames>() : FileNames{patterns.as<std::string>()}) {
      FileNames found = data_files(listing.matching(prefix + pattern));
      if (found.empty()) found = {prefix + pattern};  // reported as missing if this split is chosen
      for (std::string& name : found) {
        if (std::ranges::find(splits[split], name) == splits[split].end())
          splits[split].push_back(std::move(name));
      }
    }
  };
  const YAML::Node files = subset["data_files"];
  if (!files) return splits_by_name(data_files(listing.matching(prefix + "**")));
  if (!files.IsSequence() || files.size() == 0 || !files[0].IsMap()) {
    add("train", files);
  } else {
    for (const YAML::Node& entry : files) add(entry["split"].as<std::string>(), entry["path"]);
  }
  return splits;
}

std::string choose_subset(const std::map<std::string, YAML::Node>& subsets, const Source& source) {
  if (source.subset) {
    if (subsets.contains(*source.subset)) return *source.subset;
    throw InputError("has no subset \"{}\" (found: {})", *source.subset, keys_of(subsets));
  }
  for (const auto& [name, subset] : subsets) {
    if (subset["default"].as<bool>(false)) return name;
  }
  if (subsets.size() == 1) return subsets.begin()->first;
  if (subsets.contains("default")) return "default";
  throw InputError("has several subsets ({}); name one, as in {{path: ..., subset: {}}}", keys_of(subsets),
                   subsets.begin()->first);
}

/// Finds the splits of the chosen subset. If no README declares the subsets, each is a folder.
Splits find_splits(const Listing& whole, const Source& source, std::string& subset) {
  try {
    if (const auto subsets = declared_subsets(whole); !subsets.empty()) {
      subset = choose_subset(subsets, source);
      return declared_splits(whole, subsets.at(subset));
    }
  } catch (const YAML::Exception& error) {
    throw InputError("README.md: cannot read `configs` in its front matter ({}); name the files themselves",
                     error.msg);
  }
  subset =
      source.subset == "default" && whole.within("default").names.empty() ? "" : source.subset.value_or("");
  const Listing listing = whole.within(subset);
  if (listing.names.empty() && source.subset) {
    std::map<std::string, bool> folders;
    for (const std::string& name : data_files(whole.matching("*/**"))) {
      if (name.find('/') != std::string::npos) folders[name.substr(0, name.find('/'))];
    }
    throw InputError("has no subset \"{}\" (found: {})", subset, folders.empty() ? "none" : keys_of(folders));
  }
  Splits splits;
  if (listing.has("dataset_dict.json")) {
    splits = saved_splits(listing);
  } else if (listing.has("state.json")) {
    splits[""] = saved_files(listing, "");
  } else {
    splits = splits_by_name(data_files(listing.names));
  }
  for (auto& split : splits) {
    for (std::string& name : split.second) name = fs::path(subset) / name;
  }
  return splits;
}

std::string choose_split(const Splits& splits, const Source& source, Purpose purpose) {
  if (source.split) {
    for (const std::string& name : {*source.split, split_named_in(*source.split)}) {
      // "eval" finds eval.jsonl, which is listed as "test"; "test_prefs" must not find it.
      if (splits.contains(name) && !name.empty() &&
          (name == source.split ||
           source.split->find_first_not_of("abcdefghijklmnopqrstuvwxyz") == std::string::npos))
        return name;
    }
    if (splits.contains("") && source.split == "train") return "";
    throw InputError("has no split \"{}\" (found: {})", *source.split,
                     splits.contains("") ? "train" : keys_of(splits));
  }
  if (splits.size() == 1) {
    const std::string& only = splits.begin()->first;
    const std::string kind = split_named_in(only);
    if (kind.empty() || (kind == "train") == (purpose == Purpose::train)) return only;
    throw InputError("has only the split \"{0}\"; to use that for {1}, write {{path: ..., split: {0}}}", only,
                     purpose == Purpose::train ? "training" : "evaluation");
  }
  if (purpose == Purpose::train && splits.contains("train")) return "train";
  FileNames fitting;
  for (const auto& entry : splits) {
    const std::string kind = split_named_in(entry.first);
    if (purpose == Purpose::train ? kind == "train" : kind == "validation" || kind == "test")
      fitting.push_back(entry.first);
  }
  if (fitting.size() == 1) return fitting[0];
  // Preference data sets often have splits for SFT and for generation too.
  const auto of_preferences = [](const std::string& name) {
    return name.find("pref") != std::string::npos || name.find("dpo") != std::string::npos;
  };
  std::ranges::stable_partition(fitting, of_preferences);
  throw InputError("has several splits ({}); name one, as in {{path: ..., split: {}}}", keys_of(splits),
                   fitting.empty() ? splits.begin()->first : fitting[0]);
}

/// Refuses a set of shards, named like "name-00001-of-00003", of which one is missing.
void check_shards(const FileNames& names) {
  constexpr size_t kDigits = 5;
  std::map<std::pair<std::string, int>, int> found;
  for (const std::string& name : names) {
    const size_t at = name.rfind("-of-");
    if (at == std::string::npos || at <= kDigits || name[at - kDigits - 1] != '-') continue;
    int total = 0;
    std::from_chars(name.data() + at + std::string_view("-of-").size(), name.data() + name.size(), total);
    ++found[{name.substr(0, at - kDigits), total}];
  }
  for (const auto& [group, count] : found) {
    if (count < group.second) {
      throw InputError("has {} of the {} shards {}*; copy the rest, or name these with a glob", count,
                       group.second, group.first);
    }
  }
}

Selection select_split(const Listing& listing, Splits splits, const std::string& subset, const Source& source,
                       Purpose purpose) {
  std::erase_if(splits, [](const auto& entry) { return entry.second.empty(); });
  if (splits.empty()) throw InputError("holds no JSON, JSONL, CSV, TSV, Parquet or Arrow file of rows");
  const std::string split = choose_split(splits, source, purpose);
  const FileNames& names = splits.at(split);
  for (const std::string& name : names) {
    if (!listing.has(name))
      throw InputError("its README.md names {}, and no such file of rows is there", excerpt(name));
    if (format_by_name(name) == format_by_name(names[0])) continue;
    throw InputError("holds both {} and {}, which may be the same rows twice; name the files with a glob",
                     names[0], name);
  }
  check_shards(names);
  FileNames words;
  if (!subset.empty()) words.push_back("subset " + subset);
  if (!split.empty()) words.push_back("split " + split);
  return {names, fmt::to_string(fmt::join(words, ", "))};
}

}  // namespace

bool is_side_file(const std::string& name) {
  static const std::set<std::string> notes{"config.json",       "dataset_info.json", "dataset_infos.json",
                                           "dataset_dict.json", "state.json",        "LICENSE"};
  const std::string own = fs::path(name).filename();
  return notes.contains(own) || own.ends_with(".md") ||
         (own.starts_with("cache-") && own.ends_with(".arrow")) || name.starts_with('.') ||
         name.find("/.") != std::string::npos;
}

bool is_data_file(const std::string& name) { return format_by_name(name) && !is_side_file(name); }

Selection select_files(const Listing& listing, const Source& source, Purpose purpose) {
  std::string subset;
  Splits splits = find_splits(listing, source, subset);
  return select_split(listing, std::move(splits), subset, source, purpose);
}

Selection select_converted(const Listing& listing, const Source& source, Purpose purpose) {
  std::map<std::string, Splits> by_subset;
  for (const std::string& name : data_files(listing.names)) {
    const fs::path folder = fs::path(name).parent_path();
    by_subset[folder.parent_path()][folder.filename()].push_back(name);
  }
  if (by_subset.empty()) return select_files(listing, source, purpose);
  std::map<std::string, YAML::Node> subsets;
  for (const auto& entry : by_subset) subsets.emplace(entry.first, YAML::NodeType::Map);
  const std::string subset = choose_subset(subsets, source);
  return select_split(listing, by_subset.at(subset), subset, source, purpose);
}

}  // namespace prefopt
