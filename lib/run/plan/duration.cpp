#include "run/plan/duration.h"

#include <ATen/ops/ones_like.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "base/stopwatch.h"
#include "model/adapter/peft_config.h"
#include "model/families/quantization.h"
#include "model/flops.h"
#include "saved/loader.h"
#include "train/known_scores.h"
#include "train/objective/objective.h"
#include "train/optim/optimizer.h"

namespace prefopt {

namespace {

/// The model with fewer layers and a vocabulary in proportion. It is the model itself if its layers depend on
/// each other in a way that does not allow that.
ModelSpec miniature_of(const Config& config, const ModelFolder& model, int64_t layers) {
  constexpr int64_t kAligned = 128;

  Json smaller = model.config;
  Json& text = text_config(smaller);
  const int64_t all = model.spec.layer_count();
  for (Json& value : text) {
    if (value.is_array() && std::ssize(value) == all) value.erase(value.begin() + layers, value.end());
  }
  text.update(Json{{"num_hidden_layers", layers},
                   {"vocab_size", std::min(round_up(model.spec.vocabulary * layers / all + 1, kAligned),
                                           model.spec.vocabulary)}});
  if (text.contains("num_kv_shared_layers")) text["num_kv_shared_layers"] = 0;
  if (text.contains("vocab_size_per_layer_input")) text["vocab_size_per_layer_input"] = text["vocab_size"];
  for (const char* key : {"pad_token_id", "bos_token_id", "eos_token_id"}) text[key] = 0;
  try {
    smaller.erase("quantization_config");  // Only NF4 can be drawn at random.
    ModelSpec spec = parse_model_spec(smaller, config.data.max_length);
    choose_quantization(spec, model.spec.quantization == Quantization::none ? Quantize::none : Quantize::nf4);
    return spec;
  } catch (const InputError&) {
    return model.spec;
  }
}

/// The same adapter on the miniature.
std::optional<AdapterSpec> adapter_for(const ModelSpec& miniature,
                                       const std::optional<AdapterSpec>& adapter) {
  if (!adapter) return std::nullopt;
  AdapterSpec smaller = *adapter;
  smaller.modules = select_modules(adapter->selection, miniature);
  std::vector<std::string> copies;
  for (const AdapterSpec::Copy& copy : adapter->copies) copies.push_back(copy.name);
  smaller.copies = select_copies(copies, miniature);
  return smaller;
}

/// Copies of the examples, with their tokens folded into a smaller vocabulary.
std::vector<Encoded> folded_into(int64_t vocabulary, BatchView examples) {
  const auto fold = [&](TokenSpan tokens) {
    Tokens folded;
    for (const Token token : tokens) folded.push_back(static_cast<Token>(token % vocabulary));
    return folded;
  };
  std::vector<Encoded> copies;
  for (const Example* example : examples) {
    Encoded& copy = copies.emplace_back(Encoded{fold(example->prompt), {}});
    for (const Answer& answer : example->answers) {
      copy.answers.push_back(fold(answer));
      copy.marks.push_back({{answer.weights.begin(), answer.weights.end()}, answer.label, answer.continues});
    }
  }
  return copies;
}

/// The share of the first steps' tokens that the reference has to run, since it scores a repeated text once.
double share_of_new_texts(EpochSampler& sampler, int64_t steps) {
  const auto tokens_of = [](const Example& example) {
    int64_t tokens = std::ssize(example.prompt);
    for (const Answer& answer : example.answers) tokens += std::ssize(answer);
    return tokens;
  };
  KnownScores known;
  int64_t all = 0;
  int64_t fresh = 0;
  for (int64_t number = 1; number <= steps; ++number) {
    const Batch step = sampler.step(number);
    for (const Example* example : step) all += tokens_of(*example);
    for (Example& example : known.unknown_in(step)) {
      fresh += tokens_of(example);
      example.reference_logps.assign(example.answers.size(), 0);
      known.learn(example);
    }
  }
  return ratio(fresh, all);
}

/// The least time of `work`, over a first run that warms up and at least one more.
double least_seconds(const ops::Backend& backend, const std::function<void()>& work) {
  constexpr double kEnough = 0.5;
  constexpr int kMostRuns = 8;
  double least = INFINITY;
  const Stopwatch all;
  for (int runs = 0; runs < 2 || (runs < kMostRuns && all.seconds() < kEnough); ++runs) {
    const Stopwatch one;
    work();
    if (backend.on_gpu()) gpu::synchronize();
    least = std::min(least, one.seconds());
  }
  return least;
}

}  // namespace

Duration estimate_duration(const Config& config, Inputs& inputs, const MemoryPlan& plan,
                           const Collator& collator, EpochSampler& sampler, int64_t steps) {
  constexpr int64_t kSurveyedSteps = 32;
  const Waiting waiting("timing a micro-batch");
  const ops::Backend backend = ops::start_single_process(config.training);
  const ModelSpec& spec = inputs.model.spec;
  const auto flops_of = [&](const ModelSpec& model, const std::optional<AdapterSpec>& adapter,
                            BatchView batch) {
    double sum = 0;
    for (const BatchView part : collator.cut(batch))
      sum += training_flops(model, part, collator.score_prompt, adapter ? adapter->factor_macs() : 0);
    return sum;
  };
  const auto step_flops = [&](const Batch& step) {
    return flops_of(spec, inputs.adapter, collator.arrange(step));
  };
  const int64_t surveyed = std::min({steps, sampler.steps_per_epoch(), kSurveyedSteps});
  double of_step = 0;
  for (int64_t number = 1; number <= surveyed; ++number)
    of_step += step_flops(sampler.step(number)) / static_cast<double>(surveyed);

  // The timed work is the first step's first micro-batches, on enough layers for about a third of a second.
  const Batch first = collator.arrange(sampler.step(1));
  const std::vector<BatchView> parts = collator.cut(first);
  const BatchView timed(first.begin(), parts[0].size() + (parts.size() == 2 ? parts[1].size() : 0));
  const double wanted_share = (backend.on_gpu() ? 1e13 : 5e10) / flops_of(spec, inputs.adapter, timed);
  const int64_t period = spec.is_recurrent ? 4 : 1;
  const int64_t layers = std::min(
      round_up(ceil_fraction(std::min(wanted_share, 1.0), spec.layer_count()), period), spec.layer_count());
  const ModelSpec miniature = miniature_of(config, inputs.model, layers);
  const std::optional<AdapterSpec> adapter = adapter_for(miniature, inputs.adapter);
  const LoadedModel model = load_model(
      {miniature, nullptr, [&](Parameters& into) { into.randomize(spec.initializer_range, 0); }, adapter},
      {backend, Parameters::Use::trained, {.offloads = plan.sharding.offloads}});
  const std::vector<Encoded> folded = folded_into(miniature.vocabulary, timed);
  std::vector<Example> examples = examples_of(folded);
  const Batch batch = batch_of(examples);
  const Decoder decoder =
      model.decoder({.recomputed_layers = plan.recomputed_layers(collator.measure(parts[0])) *
                                          miniature.layer_count() / spec.layer_count(),
                     .logits_bytes = plan.memory_options.logits_bytes});
  const auto seconds_for_each_flop = [&](const std::function<void(const StreamTensors&)>& pass) {
    return least_seconds(backend,
                         [&] {
                           for (const BatchView part : collator.cut(batch))
                             pass(unpadded_tensors(collator, part, decoder.device()));
                         }) /
           flops_of(miniature, adapter, batch);
  };
  const double training = seconds_for_each_flop([&](const StreamTensors& stream) {
    Decoder::Pass pass = decoder.forward(stream);
    const at::Tensor ones = at::ones_like(pass.predictions());
    decoder.backward(stream, std::move(pass), ones);
  });
  const double scoring =
      seconds_for_each_flop([&](const StreamTensors& stream) { static_cast<void>(decoder.predict(stream)); });
  Optimizer optimizer(config.training, model.trained(), backend.kernels);
  const double update =
      least_seconds(backend, [&] { optimizer.step(0, optimizer.gradient_norm().item<double>()); }) *
      ratio((inputs.adapter ? inputs.adapter->layout() : spec.layout()).size(),
            model.trained().layout().size());

  const Algorithm& algorithm = find_algorithm(config.objective.algo);
  // KTO also scores each prompt with another row's answer.
  const double mismatches = algorithm.has_kl_baseline ? 1 : 0;
  const int64_t first_epoch = std::min(steps, sampler.steps_per_epoch());
  const double scored_steps = algorithm.has_reference ? static_cast<double>(first_epoch) : 0;
  const double fresh =
      algorithm.has_reference && collator.share_prefix ? share_of_new_texts(sampler, first_epoch) : 1;
  const Batch held_out = batch_of(inputs.data.eval);
  const BatchView sample =
      BatchView(held_out).first(std::min(std::ssize(held_out), kSurveyedSteps * plan.batch.effective));
  const double of_evaluation = sample.empty() ? 0
                                              : step_flops({sample.begin(), sample.end()}) *
                                                    ratio(std::ssize(held_out), std::ssize(sample));
  const int64_t evaluations = 2 + (steps - 1) / config.output.eval_steps.value_or(steps);
  return {scored_steps * of_step * scoring * (fresh + mismatches),
          static_cast<double>(steps) * (of_step * (training + mismatches * scoring) + update),
          static_cast<double>(evaluations) * of_evaluation * scoring * (1 + mismatches)};
}

}  // namespace prefopt
