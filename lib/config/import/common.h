#pragma once

#include "config/import/translation.h"

// Conversions shared by the trainers that build on Hugging Face's libraries.
namespace prefopt::foreign {

/// Whether a split is cut or joined, as in "train[10:]" or "train+test".
inline bool is_sliced(std::string_view split) { return split.find_first_of("[+") != std::string_view::npos; }

/// The Source for a data set's hub id or a path.
Source source_named(const std::string& name, const std::string& split, const std::string& subset = "");
void set_sources(Translation& translation, std::string_view ours, const std::vector<Source>& all,
                 std::string_view names);

/// Whether prefopt finds a conversation in the column of that name without being told.
inline bool is_usual_conversation(std::string_view column) {
  return column == "messages" || column == "conversations";
}

/// The texts of a list, of a map's keys and values in turn, or of one text.
std::vector<std::string> words_of(const YAML::Node& node);
/// A map's member as text; empty if it is absent or not a scalar.
std::string word_in(const YAML::Node& map, const char* key);

/// Parses a number that is not negative.
inline std::optional<double> number_in(const std::string& word) { return number({}).read(YAML::Node(word)); }

/// Imports the batch size: per-device size × accumulation steps × ranks, if a launcher's settings give them.
void import_batch(Translation& translation, std::string_view per_device, double their_default,
                  std::string_view accumulation, double default_accumulation = 1);

/// Imports a transformers learning-rate scheduler. Returns whether it warms up.
bool import_scheduler(Translation& translation, std::string_view names, const std::string& their_default);

/// One of another trainer's objectives.
struct ObjectiveRules {
  std::string_view theirs;
  std::string_view algo;
  std::array<Rule, 4> rules{};
};

/// Imports the objective `stated`, which is the value of `names`. Refuses one that is not `known`.
void import_objective(Translation& translation, std::string_view names, const std::string& stated,
                      std::span<const ObjectiveRules> known);

/// Imports the losses of TRL's DPO trainer, and their weights. Returns the first that is not SFT.
std::string import_dpo_losses(Translation& translation, std::string_view losses_key,
                              std::string_view weights_key);

/// Imports LoRA's dropout, unless the trainer turns all dropout off.
void import_dropout(Translation& translation, bool is_disabled, std::string_view their_default = "");

/// Imports 4-bit loading from the key `names`. `type_key` is the key that chooses between NF4 and FP4.
void import_nf4(Translation& translation, std::string_view names, std::string_view type_key = "");

/// Imports a count, unless it is 0 or less, which means unset.
void import_positive(Translation& translation, std::string_view ours, std::string_view names);

}  // namespace prefopt::foreign
