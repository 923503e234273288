#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"
#include "data/conversations.h"
#include "data/counts.h"
#include "data/encoder.h"
#include "data/example.h"
#include "data/online_prompts.h"

namespace prefopt {

/// The sources and row counts of the training data, or of the evaluation data.
struct Reading {
  struct Part {
    std::string source;
    int64_t rows;
    int64_t kept;
    bool from_cache;
    std::string token_digest;
    std::string name;  ///< a short one, which no other part has
  };

  Counts counts;
  std::vector<Part> parts;

  [[nodiscard]] bool has_conversations() const;
  [[nodiscard]] std::string describe(bool list_rows) const;
  [[nodiscard]] Json summary() const;
};

/// A run's training and evaluation examples, each in the order of their sources and files.
struct Dataset {
  std::vector<Example> train;
  std::vector<Example> eval;
  /// With `online.judge`, the prompts of `data.train`. `train` then has a stand-in for each, until a round's
  /// examples replace those.
  std::vector<OnlinePrompt> prompts;
  /// For KTO, what Example::mismatch points to.
  std::vector<Example> train_mismatches;
  std::vector<Example> eval_mismatches;
  Reading train_reading;                ///< includes the rows that `data.eval_fraction` moved to `eval`
  std::optional<Reading> eval_reading;  ///< set if `data.eval` is given
  std::vector<Example>
      leaked;  ///< the examples of `data.eval` that are left out, since their conversations are trained on
  int64_t max_length = 0;    ///< what a text may have: `data.max_length`, or the model's context
  double seconds = 0;        ///< the time that loading took
  int64_t units = 0;         ///< privacy units, counted before any row is dropped
  bool hides_train = false;  ///< if set, describe() tells only `units` of the training data
  std::vector<std::shared_ptr<const char>> mappings;  ///< the memory that the examples point into

  /// Whether any row has Remarks::is_read_anew.
  [[nodiscard]] bool is_read_anew() const {
    return train_reading.counts.remarks.is_read_anew ||
           (eval_reading && eval_reading->counts.remarks.is_read_anew);
  }
  /// `data.max_length` for the work on these examples, where `auto` is their longest text.
  [[nodiscard]] int64_t decided_length(const DataConfig& stated) const;
  /// Moves the held-out examples of those conversations to `leaked`, and says so. Refuses if none would be
  /// left.
  void leave_out(const Conversations& trained);

  /// What was read, dropped, cut and held out, for people.
  [[nodiscard]] std::string describe(bool list_rows = false) const;
  [[nodiscard]] Json summary() const;
  /// A digest of the examples' tokens and order. Checkpoints store it, so no release may change it.
  [[nodiscard]] std::string digest() const;
};

/// Fetches, tokenises, samples and splits. Every row is checked here, before any training. `context` is the
/// model's.
Dataset load_dataset(const Config& config, const Encoder& encoder, int64_t context, int threads);

}  // namespace prefopt
