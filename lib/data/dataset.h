#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"
#include "data/counts.h"
#include "data/encoder.h"
#include "data/example.h"

namespace prefopt {

/// What was read for training, or for evaluation.
struct Reading {
  struct Part {
    std::string source;
    int64_t rows;
    int64_t kept;
    bool from_cache;
    std::string token_digest;
  };

  Counts counts;
  std::vector<Part> parts;

  [[nodiscard]] bool has_conversations() const;
  [[nodiscard]] std::string describe(bool list_rows) const;
  [[nodiscard]] Json summary() const;
};

/// A run's examples, each side in the order of its sources and their files.
struct Dataset {
  std::vector<Example> train;
  std::vector<Example> eval;
  Reading train_reading;                ///< includes the rows that `data.eval_fraction` moved to `eval`
  std::optional<Reading> eval_reading;  ///< of `data.eval`
  std::vector<int64_t> leaked_rows;     ///< of `data.eval`, whose prompts are trained on too
  double seconds = 0;                   ///< that loading took
  int64_t units = 0;                    ///< of a private run, counted before any row is dropped
  bool hides_train = false;  ///< then describe() and summary() tell only that count of the training rows
  std::vector<std::shared_ptr<const char>> mappings;  ///< which the examples are views of

  /// What was read, dropped, cut and held out, for people.
  [[nodiscard]] std::string describe(bool list_rows = false) const;
  [[nodiscard]] Json summary() const;
  /// Of the examples' tokens and order. A checkpoint stores it, so it must not change between releases.
  [[nodiscard]] std::string digest() const;
};

/// Fetches, tokenises, samples and splits. Every row is checked here, before any training.
Dataset load_dataset(const Config& config, const Encoder& encoder, int threads);

}  // namespace prefopt
