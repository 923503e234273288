#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "config/config.h"

namespace prefopt {

/// The pairs in a step, and the limits that cut a rank's share of them into micro-batches.
struct BatchSize {
  static constexpr int64_t kNoLimit = int64_t{1} << 40;
  static constexpr int64_t kMostKeysPerToken = 8;
  /// The most sequences in a micro-batch, which keeps flash attention within CUDA's limit on a grid.
  static constexpr int64_t kMostSequences = 32'768;

  int64_t effective;
  int64_t micro_pairs;
  int64_t micro_tokens;
  int64_t ranks = 1;
  /// The token limit of a micro-batch whose rows share a long prefix, if it exceeds `micro_tokens`.
  int64_t shared_tokens = 0;
  /// The limit on a micro-batch's keys, as a multiple of most_tokens(). Keys can outnumber tokens, because
  /// varlen attention copies a prefix's keys for each text that follows it.
  int64_t keys_per_token = kMostKeysPerToken;
  /// The divisor that turns most_tokens() into a limit on sequences, each of which costs attention memory.
  int64_t tokens_per_sequence = 1;
  /// The examples that each of a step's pairs or prompts becomes. See examples_per_row().
  int64_t examples_per_row = 1;

  [[nodiscard]] int64_t most_examples() const { return micro_pairs * examples_per_row; }
  [[nodiscard]] int64_t most_tokens() const { return std::max(micro_tokens, shared_tokens); }
  [[nodiscard]] int64_t most_sequences() const {
    return std::clamp<int64_t>(most_tokens() / tokens_per_sequence, 64, kMostSequences);
  }
  /// The pairs in a micro-batch when ranks take equal shares. Balancing by cost may give a rank more.
  [[nodiscard]] int64_t even_pairs() const;
  /// The fewest micro-batches of a rank in a full step; the limit on tokens can add more.
  [[nodiscard]] int64_t accumulation_steps() const;
  /// Describes how the effective batch size is made up.
  [[nodiscard]] std::string describe() const;

  bool operator==(const BatchSize&) const = default;
};

/// Whether the effective batch size is left to be `batch_size` × `gradient_accumulation_steps` × ranks.
bool grows_with_ranks(const TrainingConfig& training);
int64_t effective_batch_size(const TrainingConfig& training, int64_t ranks);

/// Refuses batch sizes that contradict each other for any number of ranks.
void check_batch_size(const TrainingConfig& training);
/// Derives the batch sizes for `ranks` ranks, and refuses settings that contradict each other there.
BatchSize derive_batch_size(const TrainingConfig& training, bool on_gpu = false, int64_t ranks = 1);
/// The limits of one process that only scores. It keeps no activations, so it has room for long tries.
BatchSize scoring_batch_size(const TrainingConfig& training, bool on_gpu);

}  // namespace prefopt
