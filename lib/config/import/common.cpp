#include "config/import/common.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/quantities.h"
#include "base/text/unicode.h"
#include "config/options/data_types.h"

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
  // Parse a leading slice of the split, as in "train[:20%]" or "train[:500]".
  const size_t slice = split.find("[:");
  const bool is_share = split.ends_with("%]");
  const std::string amount = slice == std::string::npos || !split.ends_with(']')
                                 ? ""
                                 : split.substr(slice + 2, split.size() - slice - (is_share ? 4 : 3));
  if (const auto percent = number({.high = 100, .open_low = true}).read(YAML::Node(amount));
      percent && is_share)
    source.fraction = *percent / 100;
  if (!is_share) source.rows = integer(1).read(YAML::Node(amount));
  // A file has no splits. It keeps a slice that is not understood, so that it is never read whole by mistake.
  const std::string rest = source.fraction || source.rows ? split.substr(0, slice) : split;
  if (is_file ? is_sliced(rest) : !rest.empty()) source.split = rest;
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
    if (is_sliced(source.split.value_or("")))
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

void import_batch(Translation& translation, std::string_view per_device, double their_default,
                  std::string_view accumulation, double default_accumulation) {
  const double size = translation.real(per_device, their_default);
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

bool import_scheduler(Translation& translation, std::string_view names, const std::string& their_default) {
  const std::string name = translation.word(names, their_default);
  const std::map<std::string, std::string> renamed{{"constant_with_warmup", "constant"},
                                                   {"cosine_with_min_lr", "cosine"}};
  translation.set("training.lr_scheduler", renamed.contains(name) ? renamed.at(name) : name, names);
  return name != "constant";
}

void import_objective(Translation& translation, std::string_view names, const std::string& stated,
                      std::span<const ObjectiveRules> known) {
  const auto found = std::ranges::find(known, stated, &ObjectiveRules::theirs);
  if (found == known.end()) {
    throw InputError("{} trains with {}, which prefopt does not have (it has {}); choose one of those",
                     translation.file, excerpt(stated),
                     fmt::join(known | std::views::transform(&ObjectiveRules::theirs), ", "));
  }
  translation.set("objective.algo", found->algo, names);
  for (const Rule& rule : found->rules) {
    if (!rule.ours.empty()) translation.copy(rule);
  }
}

std::string import_dpo_losses(Translation& translation, std::string_view losses_key,
                              std::string_view weights_key) {
  std::vector<std::string> losses = words_of(translation.take(losses_key));
  if (losses.empty()) losses = {"sigmoid"};
  const std::vector<std::string> weights = words_of(translation.take(weights_key));
  const auto weight_of = [&](size_t index) { return index < weights.size() ? weights[index] : "1"; };
  const std::map<std::string, std::string> renamed{{"sigmoid", "dpo"}, {"sigmoid_norm", "dpo_norm"}};
  const size_t main = losses.size() == 2 && losses[0] == "sft" ? 1 : 0;
  translation.set("objective.algo", renamed.contains(losses[main]) ? renamed.at(losses[main]) : losses[main],
                  losses_key);
  if (losses.size() == 2 && losses[1 - main] == "sft") {
    translation.set("objective.sft_weight", weight_of(1 - main),
                    fmt::format("{} {}", weights_key, losses_key));
  } else if (losses.size() > 1) {
    translation.lose(losses_key, "prefopt adds only `sft` to another loss, and takes the first");
  }
  if (number_in(weight_of(main)) != 1)
    translation.lose(weights_key, "the preference loss always has a weight of 1");
  return losses[main];
}

void import_dropout(Translation& translation, bool is_disabled, std::string_view their_default) {
  if (!is_disabled) {
    translation.copy({"lora_dropout", "lora.dropout", their_default});
  } else if (translation.real("lora_dropout", 0) != 0) {
    translation.ignore("lora_dropout",
                       "TRL's disable_dropout, which is on, turns it off too; lora.dropout would apply it");
  }
}

void import_nf4(Translation& translation, std::string_view names, std::string_view type_key) {
  translation.set("model.quantization", "nf4", names);
  if (translation.word(type_key, "nf4") != "nf4") translation.lose(type_key, "prefopt quantises to NF4");
  translation.note(
      "prefopt's NF4 always quantises its scales too, which bitsandbytes calls double quantisation");
}

void import_positive(Translation& translation, std::string_view ours, std::string_view names) {
  if (const double count = translation.real(names, 0); count > 0) translation.set(ours, count, names);
}

}  // namespace prefopt::foreign
