#pragma once

#include "config/options/config_file.h"
#include "data/encode/encoder.h"
#include "data/rows/prompt_row.h"
#include "saved/saved_model.h"
#include "train/infer/generation.h"

namespace prefopt {

/// The flags of `generate`, `compare` and `eval` for the prompts and their decoding.
struct DecodingRequest {
  /// Reads the prompts, with the columns of the first of `models` that lies in a run. Refuses flags that
  /// would have no effect.
  [[nodiscard]] std::vector<PromptRow> read(std::span<const std::string> models) const;
  /// Starts a backend whose precision suits both models. Refuses `--base` if neither is an adapter.
  [[nodiscard]] ops::Backend start_backend(const SavedModel& first, const SavedModel& second) const;

  std::optional<std::string> base;  ///< the base of whichever model is an adapter
  std::vector<std::string> prompts;
  std::optional<std::string> prompts_file;
  std::optional<std::string> system;
  Config columns = default_config();  ///< only `data.columns` and `data.ignore_columns` are used
  bool raw = false;
  int64_t max_tokens = 256;
  Sampling sampling;
  int64_t samples = 1;
  std::optional<int64_t> batch_size;
  TrainingConfig hardware = default_config().training;  ///< only device, precision and threads are used
};

/// A model with the prompts in its own tokens, checked but not loaded.
struct PromptedModel {
  PromptedModel(const std::string& its_name, const DecodingRequest& request, std::span<const PromptRow> rows);

  /// Tokenises one more prompt.
  void add(const PromptRow& prompt);

  /// Decodes the samples of every prompt with the model's loaded weights.
  void answer(const LoadedModel& frozen, const DecodingRequest& request,
              const Generator::Listener& listener) const;
  /// Decodes like answer(), shows the progress, and returns the answers in order.
  [[nodiscard]] std::vector<Generation> answer_all(const LoadedModel& frozen, const DecodingRequest& request,
                                                   const std::string& label) const;

  std::string name;
  SavedModel saved;
  Tokenizer tokenizer;
  Encoder encoder;
  std::vector<Tokens> prompts;
  std::vector<bool> are_chats;  ///< whether each prompt went through the template
  Tokens stop_tokens;
};

}  // namespace prefopt
