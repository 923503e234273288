#include "run/held_out_evaluator.h"

#include "base/console/progress.h"
#include "data/batch/sampler.h"
#include "model/device/gpu.h"
#include "report/metrics/evaluation.h"
#include "run/checkpoint/same_inputs.h"
#include "run/online/episode_sampler.h"
#include "run/online/student_samples.h"
#include "run/run_settings.h"
#include "train/objective/held_out.h"
#include "train/reference.h"

namespace prefopt {

HeldOutEvaluator::HeldOutEvaluator(Config config, Inputs& inputs, const ops::Backend& backend, Json recorded)
    : config_(std::move(config)),
      inputs_(inputs),
      backend_(backend),
      recorded_(std::move(recorded)),
      objective_(config_.objective) {
  if (is_policy_gradient(config_.objective)) {
    inputs.prepare_judges();
    return;
  }
  // The batch size, the accumulation and the effective batch size need to agree only in training.
  config_.training.gradient_accumulation_steps.reset();
  objective_.add_held_out_texts(inputs.data);
  if (objective_.has_teacher()) {
    require_room_for_teacher();
    teacher_ = std::make_unique<Teacher>(config_, inputs, load(Role::reference).decoder(),
                                         scoring_batch_size(config_.training, backend.on_gpu()), alone_);
    if (config_.is_online()) return;
    teacher_->score_ahead(inputs.data, teacher_->batches_of(batch_of(inputs.data.eval)));
    teacher_->release();
  }
  if (!objective_.needs_reference()) return;
  with_scorer(load(Role::reference), [&](Scorer scorer) {
    Reference::Model model{std::move(scorer)};
    Reference::score(model, model.scorer.batches_of(batch_of(inputs.data.eval)));
  });
}

void HeldOutEvaluator::require_room_for_teacher() const {
  const auto bytes_of = [&](const ModelSpec& spec) {
    const auto element = static_cast<int64_t>(c10::elementSize(backend_.type()));
    return element * spec.layout().placed(spec.formats, element, kAlignment, false).size();
  };
  const int64_t bytes =
      bytes_of(inputs_.teacher().spec) + (config_.is_online() ? bytes_of(inputs_.model.spec) : 0);
  const int64_t limit =
      std::min(backend_.usable_bytes(), config_.training.memory_limit.value_or(kUnlimitedBytes));
  if (bytes + bytes / 10 <= limit) return;
  throw InputError(
      "the teacher's weights{} take {}, and {} of memory are free; evaluate with more memory, or with "
      "training.precision=bf16",
      config_.is_online() ? " and the student's" : "", format_bytes(bytes), format_bytes(limit));
}

void HeldOutEvaluator::with_scorer(const LoadedModel& frozen, const std::function<void(Scorer)>& work,
                                   const InputObserver& observer, const TeacherStates* teacher) const {
  int64_t room = kUnlimitedBytes;
  if (const auto& limit = config_.training.memory_limit) {
    const int64_t weights = frozen.base.working_bytes();
    room = *limit - (backend_.on_gpu() ? weights : weights + program_bytes_);
    if (room < 2 * MemoryOptions::kLeastLogitsBytes)
      throw InputError("training.memory_limit leaves no room beside the weights' {}; raise it",
                       format_bytes(weights));
    if (backend_.on_gpu()) gpu::limit_bytes(*limit);
  }
  const HostMemoryCap cap(backend_.on_gpu() ? kUnlimitedBytes : room);
  Decoder decoder = frozen.decoder(
      {.logits_bytes = std::min(MemoryOptions::ample_logits_bytes(backend_.on_gpu()), room / 4)});
  decoder.observe(observer);
  if (teacher != nullptr) decoder.set_teacher(*teacher);
  Group alone;
  work({std::move(decoder),
        make_collator(config_, frozen.spec, scoring_batch_size(config_.training, backend_.on_gpu()),
                      objective_),
        alone});
}

LoadedModel HeldOutEvaluator::load(Role role) const {
  gpu::release_cache();
  const InputWeights files(config_, inputs_);
  const bool is_other = role == Role::reference && files.reference;
  ModelRecipe recipe =
      (is_other ? files.other_reference(inputs_) : std::nullopt).value_or(files.starting_model(inputs_));
  if (!recipe.read_adapter) recipe.adapter.reset();  // A new adapter changes nothing.
  LoadedModel frozen = load_model(recipe, {backend_});

  const auto describe = is_other ? describe_reference_weights : describe_starting_weights;
  const std::string changed = recorded_.empty() ? "" : first_changed(recorded_, describe(inputs_, files));
  if (!changed.empty())
    throw InputError(
        "the run's {} has changed since it was trained ({}), so its figures would be others; put back "
        "those weights, or name a copy of them in {}",
        objective_.has_teacher() ? "teacher" : "reference", changed, inputs_.reference_key);
  return frozen;
}

Evaluation HeldOutEvaluator::evaluate(const SavedWeights& weights) const {
  gpu::release_cache();
  return evaluate(weights.load(backend_));
}

Evaluation HeldOutEvaluator::evaluate_start() const { return evaluate(load(Role::start)); }

Evaluation HeldOutEvaluator::evaluate(const LoadedModel& frozen) const {
  std::vector<Json> results;
  if (is_policy_gradient(config_.objective)) {
    Group alone;
    const EpisodeSampler::HeldOut sampled =
        EpisodeSampler(config_, inputs_, frozen.spare_decoding_bytes(config_.training.memory_limit), alone)
            .evaluate(frozen.decoder(), [] {});
    for (const double reward : sampled.rewards) results.push_back({{"reward", reward}});
    return {sampled.metrics, results};
  }
  Evaluation evaluation;
  const auto score = [&](Scorer scorer) {
    if (teacher_ && config_.is_online()) {
      const EpisodeSampler sampler(
          config_, inputs_, frozen.spare_decoding_bytes(config_.training.memory_limit) / 2, scorer.group());
      evaluation = evaluate_student(inputs_.data, sampler, objective_, *teacher_, scorer);
      return;
    }
    results = evaluate_examples(objective_, batch_of(inputs_.data.eval), scorer);
    evaluation = {
        summarize_held_out(inputs_.data, results, [&](BatchView part) { return objective_.divisor(part); }),
        results};
  };
  with_scorer(frozen, score, {}, teacher_ ? &teacher_->states() : nullptr);
  return evaluation;
}

void drop_training_rows(Config& config) {
  if (config.data.eval.empty()) return;
  std::erase_if(config.data.train, [&](const Source& source) {
    std::error_code unreadable;
    const bool may_exist = source.path.find_first_of("*?[:") != std::string::npos ||
                           fs::exists(expand_home(source.path), unreadable);
    return !config.privacy.hides_data() || !may_exist;
  });
}

bool reads_pipe(const Config& config) {
  const auto is_piped = [](const Source& source) { return is_pipe(expand_home(source.path)); };
  return std::ranges::any_of(config.data.train, is_piped) || std::ranges::any_of(config.data.eval, is_piped);
}

}  // namespace prefopt
