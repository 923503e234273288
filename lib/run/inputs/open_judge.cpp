#include "run/inputs/open_judge.h"

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/text/unicode.h"
#include "data/batch/sampler.h"
#include "data/encode/conversion.h"
#include "data/rows/messages.h"
#include "model/device/gpu.h"
#include "saved/saved_model.h"
#include "train/infer/scoring.h"

namespace prefopt {
namespace {

class RewardJudge final : public Judge {
 public:
  RewardJudge(const std::string& name, const TrainingConfig& hardware, JudgeUse use)
      : use_(use),
        hardware_(hardware),
        saved_(name, std::nullopt),
        tokenizer_(saved_.tokenizer_source()),
        encoder_(tokenizer_, saved_.model.spec.vocabulary, saved_.model.spec.eos),
        data_config_(saved_.data_config()) {
    saved_.model.require_reward_model();
    hardware_.gradient_accumulation_steps.reset();
    if (!hardware_.precision) hardware_ = saved_.with_precision(hardware_);
  }

  [[nodiscard]] int64_t weight_elements() const override {
    return saved_.model.spec.layout().size() +
           (saved_.adapter_spec ? saved_.adapter_spec->layout().size() : 0);
  }

  void prepare(const PromptRow& example) override {
    static_cast<void>(SavedWeights(saved_));
    static_cast<void>(encode({&example, {kTrialAnswer}}));
  }

  void score(std::span<AnswerGroup> groups) override {
    std::vector<Encoded> encoded;
    try {
      for (const AnswerGroup& group : groups) encoded.push_back(encode(group));
    } catch (const InputError& error) {
      throw RunError("{}", error.what());
    }
    const ops::Backend backend = ops::Backend::choose(hardware_);

    std::vector<Example> examples = examples_of(encoded);
    if (!loaded_) gpu::release_cache();
    const LoadedModel& frozen = loaded_ ? *loaded_ : loaded_.emplace(SavedWeights(saved_).load(backend));
    Group alone;
    Scorer scorer(frozen.decoder_as(saved_.spec_for(examples)),
                  {.limits = scoring_batch_size(hardware_, backend.on_gpu())}, alone);
    std::optional<Progress> progress;
    if (use_ == JudgeUse::in_bulk) progress.emplace("judging", std::ssize(groups));
    int64_t done = 0;
    for (const Batch& batch : cut_into_batches(batch_of(examples), scorer.collator().limits.effective)) {
      if (stop_requested()) return;
      for (const ExampleScores& scores : scorer.score_batch(batch)) {
        if (!std::ranges::all_of(scores, [](double score) { return std::isfinite(score); }))
          throw RunError("the judge {} gave a reward that is not finite; check its weights", saved_.source);
        take_scores(groups[done++], std::span(scores).subspan(1));
      }
      if (progress) progress->advance_to(done);
    }
  }

 private:
  /// Gives equal answers the same score, so that rounding cannot break their tie.
  static void take_scores(AnswerGroup& group, std::span<const double> rewards) {
    for (const std::string& answer : group.answers)
      group.scores.push_back(rewards[std::ranges::find(group.answers, answer) - group.answers.begin()]);
  }

  /// Encodes a group in the reward model's own tokens, as `prefopt score` would.
  [[nodiscard]] Encoded encode(const AnswerGroup& group) const {
    // The judge gets the prompt in the form of its own training, which may not be the policy's.
    Row row = in_form(*group.prompt, saved_.prompt_format.form);
    if (row.form == Row::Form::text &&
        saved_.prompt_format.as_chat.value_or(tokenizer_.has_chat_template()) &&
        saved_.prompt_format.form == PromptForm::chat &&
        !tokenizer_.is_rendered(row.prompt.get_ref<const std::string&>()))
      row = PromptRow::parse(row.prompt, {.columns = {}, .as_chat = true}, false).row;
    const bool is_chat = row.form == Row::Form::messages;
    row.prefill.clear();
    row.kind.feedback = Feedback::list;
    for (const std::string& answer : group.answers)
      row.answers.push_back(is_chat ? Json::array({make_message("assistant", answer)}) : Json(answer));
    row.scores.resize(row.answers.size());
    EncodingSettings settings = saved_.scoring_settings(data_config_, tokenizer_);
    // An answer may look like reasoning, which a template may hide.
    settings.encoding.lets_template_drop = true;
    RowFindings findings;
    Converted converted = at_place("the judge " + saved_.source,
                                   [&] { return convert_row(row, settings, encoder_, findings); });
    if (converted.drop)
      throw InputError(
          "the judge {} cannot read the answers to \"{}\" in its {} positions; use shorter prompts",
          saved_.source, excerpt(group.prompt->last_message_text()), settings.limits.length);
    return std::move(converted.examples[0]);
  }

  JudgeUse use_;
  TrainingConfig hardware_;
  SavedModel saved_;
  Tokenizer tokenizer_;
  Encoder encoder_;
  DataConfig data_config_;
  std::optional<LoadedModel> loaded_;
};

}  // namespace

JudgeList open_judges(std::span<const JudgeConfig> configs, const TrainingConfig& hardware, JudgeUse use) {
  return {configs, use,
          [&](const std::string& name) { return std::make_unique<RewardJudge>(name, hardware, use); }};
}

}  // namespace prefopt
