#include "config/import/dialects/trl_data.h"

#include "config/import/common.h"
#include "config/import/training_arguments.h"

namespace prefopt::foreign {
namespace {

/// Sets the fraction of a source's rows that the handbook's recipe states. Returns false for a share of 0.
bool apply_share(Translation& translation, Source& source, const std::string& stated) {
  const std::optional<double> share = stated.empty() ? 1 : number_in(stated);
  if (share > 0 && share < 1) source.fraction = share;
  if (share == 0) translation.note(fmt::format("{} has a share of 0, and is left out", source.path));
  if (!share || share > 1)
    translation.note(
        fmt::format("{} has a share of {}, which is not from 0 to 1; all of its rows are used once",
                    source.path, stated));
  return share != 0;
}

void convert_list(Translation& translation, const YAML::Node& list, std::string_view key) {
  if (!list.IsDefined() || !list.IsSequence()) return translation.lose(key, "expected a list of data sets");
  std::vector<Source> all;
  for (const YAML::Node& entry : list)
    std::ranges::move(sources_of(translation, entry), std::back_inserter(all));
  set_sources(translation, "data.train", all, key);
}

void convert_mixer(Translation& translation) {
  const std::vector<std::string> mixer = words_of(translation.take("dataset_mixer"));
  const std::vector<std::string> subsets = words_of(translation.take("dataset_configs"));
  std::vector<std::string> splits = words_of(translation.take("dataset_splits"));
  if (splits.empty()) splits = {"train", "test"};
  constexpr size_t kMostSources = 10'000;
  if (mixer.size() * splits.size() > kMostSources) {
    translation.lose("dataset_mixer", "it has too many sources");
    return;
  }
  std::vector<Source> train;
  std::vector<Source> eval;
  for (size_t index = 0; 2 * index + 1 < mixer.size(); ++index) {
    for (const std::string& split : splits) {
      const bool trains = split.find("train") != std::string::npos;
      Source source = source_named(mixer[2 * index], split, index < subsets.size() ? subsets[index] : "");
      if (!trains || apply_share(translation, source, mixer[2 * index + 1]))
        (trains ? train : eval).push_back(source);
    }
  }
  if (std::ranges::any_of(train, [](const Source& source) { return source.fraction.has_value(); }))
    translation.note("dataset_mixer takes a data set's first rows, and `fraction` a seeded sample");
  set_sources(translation, "data.train", train, "dataset_mixer");
  set_sources(translation, "data.eval", eval, "dataset_mixer");
}

}  // namespace

std::vector<Source> sources_of(Translation& translation, const YAML::Node& entry) {
  const auto either = [&](const char* one, const char* other) {
    return word_in(entry, word_in(entry, one).empty() ? other : one);
  };
  const std::string split = word_in(entry, "split");
  Source source =
      source_named(either("path", "id"), split.empty() ? "train" : split, either("name", "config"));
  if (const std::string folder = word_in(entry, "data_dir"); !folder.empty()) source.path += "/" + folder;
  if (!apply_share(translation, source, word_in(entry, "weight"))) return {};
  if (entry.IsMap() && entry["columns"].IsDefined())
    translation.note(
        "a data set's `columns` only selects there, and is left out; data.columns names their roles here");
  if (!word_in(entry, "fraction").empty())
    translation.note(
        "a data set's `fraction` is its share of TRL's mixture, and here the share of its own rows; it is "
        "left out, so all rows are used");
  if (!entry.IsMap() || !entry["data_files"].IsDefined() || entry["data_files"].IsNull()) return {source};
  const YAML::Node stated = entry["data_files"];
  const std::string whole_split = split.empty() ? "train" : split.substr(0, split.find('['));
  const YAML::Node files = stated.IsMap() ? stated[whole_split] : stated;
  std::vector<Source> all;
  for (const std::string& file : files.IsDefined() ? texts().read(files).value_or(std::vector<std::string>())
                                                   : std::vector<std::string>()) {
    Source& part = all.emplace_back();
    part.path = source.is_on_hub() ? source.path + "/" + file : file;
    part.rows = source.rows;
    part.fraction = source.fraction;
    if (is_sliced(source.split.value_or(""))) part.split = source.split;
  }
  if (source.rows && all.size() > 1)
    translation.note(
        fmt::format("{}: `rows` counts the rows of each file here, and of all together there", split));
  if (all.empty())
    translation.note(fmt::format("{} has no data_files for its split, and is left out", source.path));
  return all;
}

void convert_trl_data(Translation& translation) {
  const std::string strategy = import_evaluation(translation);
  const bool evaluates = strategy == "steps" || strategy == "epoch" || translation.flag("do_eval", false);
  const Rule held_out{"test_split_size", "data.eval_fraction", "", "prefopt splits by prompt, not by row"};
  if (translation.has("datasets")) {
    convert_list(translation, translation.take("datasets"), "datasets");
    translation.copy(held_out);
  } else if (const YAML::Node mixture = translation.take("dataset_mixture"); mixture.IsMap()) {
    convert_list(translation, mixture["datasets"], "dataset_mixture");
    if (!word_in(mixture, "seed").empty())
      translation.note("dataset_mixture: its seed is left out, since training.seed decides the samples");
    if (const std::string size = word_in(mixture, "test_split_size"); !size.empty()) {
      if (number_in(size) < 1) translation.set(held_out.ours, size, "dataset_mixture");
      translation.note(
          "test_split_size: data.eval_fraction holds out a share and not a count, and splits by prompt");
    }
  } else if (translation.has("dataset_mixer")) {
    convert_mixer(translation);
  } else if (const std::string name = translation.word("dataset_name"); !name.empty()) {
    const std::string subset = translation.word("dataset_config");
    set_sources(translation, "data.train",
                {source_named(name, translation.word("dataset_train_split", "train"), subset)},
                "dataset_name");
    // A single file has no test split.
    const Source test = source_named(name, translation.word("dataset_test_split", "test"), subset);
    if (evaluates && test.split) set_sources(translation, "data.eval", {test}, "dataset_name");
  }
}

}  // namespace prefopt::foreign
