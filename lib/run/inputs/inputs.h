#pragma once

#include "config/config.h"
#include "data/dataset/dataset.h"
#include "data/dataset/teacher_prompt.h"
#include "judge/judge_list.h"
#include "model/families/quantization.h"
#include "saved/loader.h"
#include "saved/model_folder.h"
#include "tools/tools.h"
#include "train/infer/generation.h"

namespace prefopt {

/// The purpose for which a command reads a run's inputs.
enum class Intent : uint8_t {
  start,
  resume,    ///< skips the checks of the starting model's history, which held when the run began
  inspect,   ///< shows private rows
  evaluate,  ///< keeps the held-out rows that the starting model was trained on
};

/// The models of a run as their configs describe them, for a plan that has no rows and no tokenizer.
struct ModelShapes {
  explicit ModelShapes(const Config& config);

  ModelFolder model;
  std::optional<AdapterFolder> starting_adapter;
  std::optional<AdapterSpec> adapter;
  std::optional<ModelFolder> reference;
};

/// A run's checked inputs, apart from the weights.
struct Inputs {
  /// `archive` gets the training rows, if it is not null.
  explicit Inputs(const Config& config, Intent its_intent = Intent::start, RowArchive* archive = nullptr);

  /// Refuses another model unless each token id in the data means the same to it.
  void require_same_tokens(const ModelSource& its_tokenizer, const ModelSpec& other) const;

  /// Tries each judge on one answer.
  void prepare_judges();

  /// The model that teaches in distillation: another one, or else the starting model.
  [[nodiscard]] const ModelFolder& teacher() const { return reference ? *reference : model; }

  /// A generator that decodes with the run's tokenizer and stop tokens, in `bytes` of memory.
  [[nodiscard]] Generator generator(const Decoder& decoder, int64_t bytes) const {
    return {decoder, tokenizer, model.stop_tokens(tokenizer.answer_endings()), bytes};
  }

  Intent intent;
  ModelFolder model;
  std::optional<AdapterFolder> starting_adapter;
  Tokenizer tokenizer;
  std::optional<AdapterSpec> adapter;    ///< the adapter that is trained, whether new or not
  std::optional<ModelFolder> reference;  ///< ModelConfig::other(): the reference, or the teacher
  Lineage lineage;  ///< the runs behind the model, the starting adapter and the reference
  Encoder encoder;
  std::optional<bool> as_chat;   ///< `data.as_chat`, or what the starting model was trained with
  std::unique_ptr<Tools> tools;  ///< null without `online.tools`
  JudgeList judges;              ///< empty without `online.judge`
  Dataset data;
  Conversations earlier_conversations;  ///< those that the starting model was trained on

  std::vector<Tokens> sample_prompts;
  TeacherPrompt teacher_prompt;
  const char* reference_key;  ///< the option that names `reference`
};

/// An online prompt as a Generator takes it.
inline Prompt prompt_of(const OnlinePrompt& prompt) {
  return {.tokens = prompt.tokens,
          .max_tokens = prompt.max_tokens,
          .is_chat = prompt.stated.row.form == Row::Form::messages};
}

/// The run's weight files, fetched and checked but not yet read. Each is absent where the run has none.
struct InputWeights {
  InputWeights(const Config& config, const Inputs& inputs);

  /// The model that the run starts from, with the adapter that it trains. `pause` is called between tensors.
  [[nodiscard]] ModelRecipe starting_model(const Inputs& inputs,
                                           const std::function<void()>& pause = {}) const;
  /// The model of ModelConfig::other(), if the run has one.
  [[nodiscard]] std::optional<ModelRecipe> other_reference(const Inputs& inputs,
                                                           const std::function<void()>& pause = {}) const;
  /// The digest of `model`. Call it after the model is loaded, or the files are read twice.
  [[nodiscard]] std::string base_digest(const ModelSpec& spec) const {
    return !known_digest.empty() ? known_digest : model ? model->digest(spec.layout()) : random_name;
  }

  std::optional<WeightFiles> model;
  std::optional<WeightFiles> adapter;
  std::optional<WeightFiles> reference;
  std::string random_name;   ///< stands for the digest of random weights
  std::string known_digest;  ///< the digest of a base that an earlier run has loaded

 private:
  /// Reads `model`, or draws the random weights that stand for it. Refuses a starting adapter that was
  /// trained on other weights.
  void read_model(const Inputs& inputs, Parameters& into, const std::function<void()>& pause) const;

  int64_t seed_;
};

}  // namespace prefopt
