#include "config/foreign/common.h"

#include <algorithm>

#include "base/quantities.h"
#include "config/data_types.h"

namespace prefopt::foreign {

Source source_named(const std::string& name, const std::string& split, const std::string& subset) {
  const auto ends_in = [&](const char* ending) { return name.ends_with(ending); };
  const bool is_file = std::ranges::any_of(
      std::array{".json", ".jsonl", ".csv", ".tsv", ".parquet", ".arrow", ".gz"}, ends_in);
  std::error_code unreadable;
  const bool is_path = is_file || std::ranges::count(name, '/') != 1 || name.find_first_of("./~") == 0 ||
                       fs::exists(name, unreadable);
  Source source;
  source.path = is_path ? name : "hf://datasets/" + name;
  if (!is_file && !split.empty()) source.split = split;
  if (!is_file && !subset.empty()) source.subset = subset;
  return source;
}

void set_sources(Translation& translation, std::string_view ours, const std::vector<Source>& all,
                 std::string_view names) {
  for (const Source& source : all) {
    if (source.path.find('$') != std::string::npos) {
      translation.lose(names, "the file does not set a variable in it");
      return;
    }
    if (source.path.find("://") != std::string::npos && !source.is_on_hub())
      translation.note(fmt::format(
          "{}: prefopt reads local files and the hub; copy the data here, and name the copy", ours));
    if (source.split.value_or("").find_first_of("[+") != std::string::npos)
      translation.note(fmt::format(
          "{}: prefopt does not slice or join splits; use a source's `rows` or `fraction`, or a list", ours));
  }
  if (!all.empty()) translation.set(ours, YAML::Load(sources().write(all)), names);
}

std::vector<std::string> words_of(const YAML::Node& node) {
  if (node.IsScalar()) return split_names(node.Scalar());
  std::vector<std::string> words;
  for (const auto& item : node) {
    if (node.IsMap()) words.push_back(item.first.Scalar());
    const YAML::Node value = node.IsMap() ? item.second : static_cast<const YAML::Node&>(item);
    words.push_back(value.IsScalar() ? value.Scalar() : "");
  }
  return words;
}

std::string word_in(const YAML::Node& map, const char* key) {
  if (!map.IsMap()) return "";
  const YAML::Node value = map[key];
  return value.IsDefined() && value.IsScalar() ? value.Scalar() : "";
}

void carry_batch(Translation& translation, std::string_view per_device, double its_default,
                 std::string_view accumulation, double default_accumulation) {
  const double size = translation.real(per_device, its_default);
  const double steps = translation.real(accumulation, default_accumulation);
  const double ranks =
      translation.real("num_processes nproc_per_node", 0) * translation.real("nnodes num_nodes", 1);
  if (translation.is_lost(per_device) || translation.is_lost(accumulation)) {
    translation.require(
        "training.effective_batch_size: the rows of a step, which the file's sizes do not tell");
    for (const std::string_view factor : {per_device, accumulation})
      translation.lose(factor, "it is only one factor of a step");
    return;
  }
  if (size < 1 || size != std::floor(size)) {
    translation.lose(per_device, "a rank takes whole pairs");
    translation.require("training.effective_batch_size: the rows of a step");
    translation.lose(accumulation, "likewise");
    return;
  }
  translation.set("training.batch_size", size, per_device);
  if (ranks > 0 && !translation.is_lost("nnodes num_nodes")) {
    translation.set("training.effective_batch_size", size * steps * ranks, "num_processes nproc_per_node");
    translation.note(fmt::format("a step is {} × {} × {}, and stays that size on any number of ranks", size,
                                 steps, counted(std::llround(ranks), "rank")));
  } else {
    translation.set("training.gradient_accumulation_steps", steps, accumulation);
    translation.note(
        fmt::format("a step is {} for each device, and the file does not say how many devices there were; "
                    "training.effective_batch_size in place of the accumulation fixes its size",
                    counted(std::llround(size * steps), "row")));
  }
}

bool carry_scheduler(Translation& translation, std::string_view names, const std::string& its_default) {
  const std::string name = translation.word(names, its_default);
  const std::map<std::string, std::string> renamed{{"constant_with_warmup", "constant"},
                                                   {"cosine_with_min_lr", "cosine"}};
  translation.set("training.lr_scheduler", renamed.contains(name) ? renamed.at(name) : name, names);
  return name != "constant";
}

void carry_positive(Translation& translation, std::string_view ours, std::string_view names) {
  if (const double count = translation.real(names, 0); count > 0) translation.set(ours, count, names);
}

}  // namespace prefopt::foreign
