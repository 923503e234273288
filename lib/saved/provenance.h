#pragma once

#include "data/dataset/prompts.h"
#include "data/hub/model_source.h"
#include "train/privacy/lineage.h"

// The record, in the folder of a model or an adapter, of how its weights were trained.
namespace prefopt {

/// The file of prefopt's own notes. The configs of transformers and PEFT take no key of ours.
inline constexpr const char* kNotes = "prefopt.json";
inline constexpr int kNotesFormat = 2;

/// Identifies an adapter's base model. Both digests are empty if the base is unknown.
struct BaseIdentity {
  std::string digest;         ///< WeightFiles::digest()
  std::string fingerprint{};  ///< WeightFiles::fingerprint(), which format 1 has instead
  bool was_nf4 = false;       ///< whether the run quantised those weights
  int64_t vocabulary = 0;     ///< the tokens of the adapter, if they are more than the base has; otherwise 0
};

/// The form in which a model was given text in training, and so expects it.
struct PromptFormat {
  /// Returns the format of a model that was saved without one: from its run's config, or else the defaults
  /// that applied to such models.
  static PromptFormat of_earlier_model(const std::optional<fs::path>& run);

  std::optional<bool> as_chat{};
  SpecialTokens special_tokens = SpecialTokens::by_form;
  PromptForm form = PromptForm::chat;
  /// Whether a reward adapter takes its padding token from the base's config, instead of its own tokenizer.
  bool pads_as_base = false;
};

/// The contents of `prefopt.json`.
struct Notes {
  /// Reads a source's notes. They are empty if it has no `prefopt.json`.
  static Notes read(const ModelSource& source);
  [[nodiscard]] std::string text() const;

  BaseIdentity base;
  /// The runs behind the weights. A private run whose ledger lies beside the weights may be left out. Absent
  /// in format 1.
  std::optional<Lineage> runs;
  bool needs_ledger = false;  ///< whether `runs` leaves out a private run that only the ledger tells of
  std::optional<PromptFormat> prompt_format{};
  bool needs_fp32 = false;  ///< whether rounding the weights to bf16 would undo much of their training
};

/// The source's `privacy.json`, or null if it has none.
Json read_ledger(const ModelSource& source);

/// Every prefopt run behind a source's weights, as far as its files tell. Files of format 1 tell only of
/// their own run.
Lineage lineage_of(const ModelSource& source);
/// Returns lineage_of(), for work that promises no privacy. Files that cannot be read give a warning, and
/// count as one run that was not private.
Lineage lineage_if_readable(const ModelSource& source);

}  // namespace prefopt
