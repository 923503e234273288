#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"
#include "data/dataset/online_prompts.h"
#include "data/encode/conversations.h"
#include "data/encode/encoder.h"
#include "data/encode/token_file.h"
#include "data/example.h"
#include "data/rows/counts.h"

namespace prefopt {

/// The sources and row counts of the training data, or of the evaluation data.
struct SplitReport {
  struct Part {
    std::string source;
    int64_t rows;
    int64_t kept;
    bool from_cache;
    std::string token_digest;
    std::string name;  ///< a short name that no other part has
  };

  Counts counts;
  std::vector<Part> parts;

  /// Drops rows that were kept. `rows` must be sorted.
  void drop(Drop cause, std::span<const int64_t> rows);
  [[nodiscard]] bool has_conversations() const { return counts.has_kind(&RowKind::is_conversation); }
  [[nodiscard]] std::string describe(bool list_rows) const;
  [[nodiscard]] Json summary() const;
};

/// A run's training and evaluation examples, each in the order of their sources and files.
struct Dataset {
  std::vector<Example> train;
  std::vector<Example> eval;
  /// The prompts of `data.train` in a run with `online.judge`. `train` then holds one round's examples.
  std::vector<OnlinePrompt> prompts;
  std::vector<OnlinePrompt> eval_prompts;  ///< the held-out prompts of GRPO or RLOO, in place of `eval`
  int64_t leaked_prompts = 0;      ///< the prompts removed from `eval_prompts`, as they are trained on
  int64_t answers_per_prompt = 0;  ///< the most answers in an example that a round makes from a prompt
  /// The mismatched pairs of prompt and answer for KTO's baseline. Example::mismatch points to them.
  std::vector<Example> train_mismatches;
  std::vector<Example> eval_mismatches;
  SplitReport train_report;                ///< includes the rows that `data.eval_fraction` moved to `eval`
  std::optional<SplitReport> eval_report;  ///< set if `data.eval` is given
  std::vector<Example> leaked;      ///< examples removed from `eval`, as their conversations are trained on
  int64_t max_length = 0;           ///< the limit on a text: `data.max_length`, or the model's context
  double seconds = 0;               ///< the time that loading took
  std::string split_by = "prompt";  ///< what `data.eval_fraction` keeps on one side
  int64_t units = 0;                ///< privacy units, counted before any row is dropped
  bool hides_data = false;          ///< if set, describe() tells only `units` of the training data
  std::vector<TokenMapping> mappings;  ///< the memory that the examples point into

  /// The number of training examples, or of prompts in a run with `online.judge`.
  [[nodiscard]] int64_t training_rows() const {
    return prompts.empty() ? std::ssize(train) : std::ssize(prompts);
  }
  /// The same in one epoch, which takes each source as often as its `weight` says.
  [[nodiscard]] int64_t rows_in_epoch() const;
  [[nodiscard]] int64_t held_out_rows() const { return std::ssize(eval) + std::ssize(eval_prompts); }
  [[nodiscard]] Conversations trained_conversations() const;
  /// The counts that may decide something public: those of the training rows, or if they are hidden the
  /// held-out ones.
  [[nodiscard]] Counts public_counts() const {
    return hides_data ? eval_report.value_or(SplitReport()).counts : train_report.counts;
  }
  /// The effective `data.max_length`. For `auto` in a run that is not private, it is the longest text's.
  [[nodiscard]] int64_t decided_length(const DataConfig& stated) const;
  /// Moves the held-out examples of `trained` to `leaked`, with a notice. If none would be left, it
  /// throws with `advice`.
  void leave_out(const Conversations& trained, std::string_view advice);

  /// Describes the rows that were read, dropped, cut and held out.
  [[nodiscard]] std::string describe(bool list_rows = false) const;
  [[nodiscard]] Json summary() const;
  /// A digest of the examples' tokens and order. Checkpoints store it, so no release may change it.
  [[nodiscard]] std::string digest() const;
};

struct LoadOptions {
  bool refuses_media = false;       ///< set for a model that reads images, whose rows must not lose theirs
  bool shows_private_rows = false;  ///< set by `prefopt inspect`
  PreparePrompt prepare_prompt{};
  RowArchive* archive = nullptr;  ///< gets the training rows, if it is set
};

/// Fetches, checks, tokenises, samples and splits all rows. `context` is the model's context length.
Dataset load_dataset(const Config& config, const Encoder& encoder, int64_t context, int threads,
                     const LoadOptions& options = {});

}  // namespace prefopt
