#include "commands/plan_query.h"

#include <algorithm>

#include "base/os/machine.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "config/options/value_types.h"
#include "data/batch/sampler.h"
#include "data/batch/sharing.h"
#include "data/dataset/objective_choice.h"
#include "model/device/gpu.h"
#include "run/plan/capacity.h"
#include "run/plan/duration.h"
#include "run/plan/private_length.h"
#include "run/plan/remedies.h"
#include "run/run_settings.h"

namespace prefopt {
namespace {

int64_t read_size(std::string_view flag, const std::string& size) {
  const auto bytes = byte_count().read(YAML::Node(size));
  if (!bytes)
    throw InputError("{} cannot be \"{}\": expected {}", flag, excerpt(size), byte_count().description);
  return *bytes;
}

Hardware devices_for(const PlanQuery& query, const Config& config) {
  const TrainingConfig& training = config.training;
  const int ranks = query.ranks ? *query.ranks : count_local_ranks(config.distributed, config.training);
  const bool on_gpu = ops::Backend::wants_gpu(training);
  const at::ScalarType type = ops::Backend::type_for(training, on_gpu);
  if (query.memory) return {on_gpu, type, ranks, 1, read_size("--memory", *query.memory)};
  if (on_gpu && !gpu::unavailable_reason().empty()) {
    if (training.memory_limit) return {on_gpu, type, ranks, 1, *training.memory_limit};
    throw InputError("there is no usable GPU here to plan for; give its size, as in --memory 80GB");
  }
  return hardware_of(ops::Backend::choose(training), ranks, on_gpu ? std::min(ranks, kGpusInMachine) : ranks);
}

Hardware hardware_for(const PlanQuery& query, const Config& config) {
  Hardware hardware = devices_for(query, config);
  if (!query.host_memory) return hardware;
  if (!hardware.on_gpu)
    throw InputError("--host-memory is for a plan on GPUs; add training.device=cuda, or use --memory");
  hardware.host_bytes = read_size("--host-memory", *query.host_memory);
  return hardware;
}

/// Finds the shape of the micro-batch that takes the most memory. The first few steps fill a micro-batch as
/// far as any step does, so after them only single examples are checked. A private run's draws are secret, so
/// ordinary batches stand in for them.
Shape heaviest_stream(const Config& config, EpochSampler& sampler, const MemoryPlan& plan, Collator collator,
                      int64_t steps) {
  constexpr int64_t kSurveyedSteps = 64;
  if (collator.padding == Padding::longest && config.training.pad_across_ranks) return plan.largest_stream();
  const bool is_private = config.privacy.is_enabled();
  if (is_private && !config.privacy.unit_column) collator.limits.micro_pairs = plan.per_sample_slots;
  Shape heaviest;
  int64_t most = 0;
  const auto weigh = [&](BatchView batch) {
    const Shape shape =
        pads_each_text(collator.padding) ? collator.padded_shape(batch) : collator.measure(batch);
    if (const int64_t bytes = plan.parts(shape).total(); bytes > most)
      std::tie(heaviest, most) = std::pair(shape, bytes);
  };
  for (int64_t number = 1; number <= std::min(steps, kSurveyedSteps); ++number) {
    for (const Batch& share : collator.balance(sampler.step(number)))
      std::ranges::for_each(collator.cut(share), weigh);
  }
  for (const Batch& step : sampler.first_uses(0, is_private ? sampler.steps_per_epoch() : steps)) {
    for (size_t index = 0; index < step.size(); ++index) weigh(std::span(step).subspan(index, 1));
  }
  return heaviest;
}

/// The figures of a plan whose heaviest micro-batch is `stream`. `allowed` has any rows that the settings let
/// through.
Json describe_memory(const Config& config, const MemoryPlan& plan, const Shape& stream,
                     const Workload& allowed, const Hardware& hardware) {
  const MemoryParts parts = plan.parts(stream);
  const MemoryPlan bound(config, allowed, hardware);
  const DiskBytes disk(config, allowed.model, allowed.adapter);
  const auto gpus = hardware.on_gpu ? fewest_gpus(config, allowed, hardware) : std::nullopt;
  return {{"effective_batch_size", plan.batch.effective},
          {"batch_size", plan.batch.even_pairs()},
          {"gradient_accumulation_steps", plan.batch.accumulation_steps()},
          {"micro_batch_tokens", plan.batch.micro_tokens},
          {"arithmetic", plan.batch.describe()},
          {"steps", nullptr},
          {"max_length", config.data.max_length},
          {"ranks", hardware.ranks},
          {"device", hardware.on_gpu ? "cuda" : "cpu"},
          {"precision", hardware.type == at::kFloat ? "fp32" : "bf16"},
          {"shard", format_as(plan.sharding.mode())},
          {"offload", format_as(plan.sharding.offload())},
          {"layers", allowed.model.layer_count()},
          {"recomputed_layers", plan.recomputed_layers(stream)},
          {"stream_tokens", stream.tokens},
          {"sharing", nullptr},
          {"bytes", parts},
          {"peak_bytes", parts.total()},
          {"bound_bytes", std::max(bound.most_bytes(), parts.total())},
          {"memory_bytes", plan.memory_bytes},
          {"host_bytes", std::max(plan.host_bytes, bound.host_bytes) * hardware.ranks_per_host},
          {"host_memory_bytes",
           hardware.on_gpu && hardware.host_bytes != kUnlimitedBytes ? Json(hardware.host_bytes) : Json()},
          {"fits", bound.fits()},
          {"fits_these_rows", plan.fits()},
          {"tells_of_private_rows", false},
          {"remedies", bound.fits() ? std::vector<std::string>() : find_remedies(config, allowed, hardware)},
          {"longest_row", longest_row(config, allowed, hardware)},
          {"context", allowed.model.max_positions},
          {"fewest_gpus", gpus ? Json(*gpus) : Json()},
          {"disk", disk},
          {"disk_bytes", disk.result + disk.checkpoints},
          {"time", nullptr},
          {"seconds", nullptr}};
}

/// Whether the config has rows, and a tokenizer to read them with.
bool can_read_rows(const Config& config) {
  if (config.data.train.empty()) return false;
  if (config.model.tokenizer || config.model.adapter || has_tokenizer(at_place("model.path", [&] {
        return ModelSource(config.model.path, config.model.revision, HubSettings::from_environment());
      })))
    return true;
  notice("the model has no tokenizer, so the rows are not read");
  return false;
}

Json plan_without_rows(Config config, const Hardware& hardware) {
  constexpr int64_t kUsualLength = 2048;
  const ModelShapes shapes(config);
  if (config.data.max_length == DataConfig::kAutoLength)
    config.data.max_length = std::clamp<int64_t>(shapes.model.spec.max_positions, 2, kUsualLength);
  const Workload workload(config, shapes, effective_batch_size(config.training, hardware.ranks));
  const MemoryPlan plan(config, workload, hardware);
  Json json = describe_memory(config, plan, plan.largest_stream(), workload, hardware);
  if (config.training.max_steps) json["steps"] = *config.training.max_steps;
  return json;
}

/// The line on the host's memory, if the optimizer is offloaded to it.
std::string describe_host(const Json& answer) {
  const int64_t needed = answer.at("host_bytes");
  if (needed == 0) return "";
  const Json& present = answer.at("host_memory_bytes");
  return fmt::format(
      "that is with the optimizer offloaded, which takes {} of {} memory{}\n", format_bytes(needed),
      answer.at("ranks") > kGpusInMachine ? fmt::format("each {}-GPU host's", kGpusInMachine) : "the host's",
      present.is_null() ? " (--host-memory checks that)"
                        : fmt::format(", and {} in its {}", needed <= present ? "fits" : "does not fit",
                                      format_bytes(present)));
}

/// The lines on the longest row, the GPUs, the disk and the time.
std::string describe_capacity(const Json& answer) {
  const int64_t longest = answer.at("longest_row");
  std::string text =
      longest == 0
          ? ""
          : fmt::format("the longest row that fits has {}{}\n", counted(longest, "token"),
                        longest >= answer.at("context") ? ", which is the model's whole context" : "");
  if (const Json& gpus = answer.at("fewest_gpus"); gpus.is_number())
    text += fmt::format("it needs at least {} of this size\n", counted(gpus, "GPU"));
  text += fmt::format("its folder takes up to {}: {} for the result, and {} for checkpoints\n",
                      format_bytes(answer.at("disk_bytes")), format_bytes(answer.at("disk").at("result")),
                      format_bytes(answer.at("disk").at("checkpoints")));
  if (answer.at("seconds").is_number())
    text += fmt::format("it takes about {} on this machine, apart from loading, saving and sample answers\n",
                        format_duration(answer.at("seconds")));
  return text;
}

}  // namespace

Json PlanQuery::answer(Config config) const {
  const Hardware hardware = hardware_for(*this, config);
  if (!can_read_rows(config)) return plan_without_rows(config, hardware);
  choose_objective(config, usable_cores());
  const int64_t step_size = derive_batch_size(config.training, hardware.on_gpu, hardware.ranks).effective;
  if (config.privacy.is_enabled() && config.data.max_length == DataConfig::kAutoLength)
    config.data.max_length = private_length(config, hardware);
  const bool has_stated_length = config.data.max_length != DataConfig::kAutoLength;
  Inputs inputs(config);
  config.data.max_length = inputs.data.decided_length(config.data);
  const Workload workload(config, inputs, step_size);
  const MemoryPlan plan(config, workload, hardware);
  const int64_t steps = count_steps(config, inputs.data, step_size);
  const Collator collator = make_collator(config, inputs.model.spec, plan.batch, Objective(config.objective));
  EpochSampler sampler(inputs.data.train, step_size, config.data, config.training.seed);
  // A round's answers are not known ahead, so its micro-batch is the largest that the plan allows.
  const Shape stream =
      config.is_online() ? plan.largest_stream() : heaviest_stream(config, sampler, plan, collator, steps);
  // The rows may be only a sample, so the bound is for any that a stated length lets through.
  Workload allowed = workload;
  if (has_stated_length && workload.longest_text < config.data.max_length)
    allowed.allow_texts_of(config.data.max_length);

  Json json = describe_memory(config, plan, stream, allowed, hardware);
  json.update(Json{{"steps", steps},
                   {"sharing", Sharing(collator, sampler, std::min(steps, sampler.steps_per_epoch()))},
                   {"tells_of_private_rows", config.privacy.hides_data()}});
  const bool is_this_machine =
      !memory && hardware.ranks == 1 && (!hardware.on_gpu || gpu::unavailable_reason().empty());
  if (is_this_machine && plan.fits() && !config.is_online() && !has_teacher(config.objective)) {
    const Duration time = estimate_duration(config, inputs, plan, collator, sampler, steps);
    json.update(Json{{"time", time}, {"seconds", time.reference + time.steps + time.evaluations}});
  }
  return json;
}

std::string describe_plan(const Json& answer) {
  const auto count = [&](const char* key) { return answer.at(key).get<int64_t>(); };
  const auto word = [&](const char* key) { return answer.at(key).get<std::string>(); };
  const auto shard = parse_choice<Shard>(word("shard"));
  std::string text = fmt::format(
      "{} of {}\n{} in {} on {}{}\n{}\nthe heaviest micro-batch has {}, and recomputes {} of {}"
      "\n\nestimated peak memory{}\n",
      answer.at("steps").is_null() ? "steps" : counted(count("steps"), "step"), word("arithmetic"),
      counted(count("ranks"), "rank"), word("precision"),
      parse_choice<Device>(word("device")) == Device::cpu ? "the CPU (training.device=cuda plans for a GPU)"
                                                          : "GPUs",
      shard == Shard::none   ? ""
      : shard == Shard::full ? ", fully sharded"
                             : ", with the optimizer sharded",
      answer.at("sharing").is_null()
          ? fmt::format("with no rows to read, each text is taken to have {} (data.max_length)",
                        counted(count("max_length"), "token"))
          : answer.at("sharing").get<Sharing>().describe(),
      counted(count("stream_tokens"), "token"), count("recomputed_layers"), counted(count("layers"), "layer"),
      count("ranks") == 1 ? "" : " of each rank");
  const auto add_row = [&](std::string_view name, int64_t bytes) {
    text += fmt::format("  {:<12}{:>10}\n", name, bytes == 0 ? "-" : format_bytes(bytes));
  };
  for (const auto& [name, bytes] : answer.at("bytes").items()) add_row(name, bytes);
  add_row("total", count("peak_bytes"));
  text += fmt::format("\n{} in {}: the largest micro-batch that its settings allow would take {}\n",
                      count("bound_bytes") <= count("memory_bytes") ? "it fits" : "it does not fit",
                      format_bytes(count("memory_bytes")), format_bytes(count("bound_bytes")));
  text += describe_host(answer);
  if (answer.at("fits") == false)
    text += describe_remedies(answer.at("remedies").get<std::vector<std::string>>()) + "\n";
  if (answer.at("fits") != answer.at("fits_these_rows"))
    text += "these rows are shorter than data.max_length, and a run on them fits\n";
  text += describe_capacity(answer);
  if (answer.at("tells_of_private_rows") == true)
    text +=
        "the sharing, the micro-batch, the peak and the time come from the private rows, and ε does not "
        "cover them\n";
  return text;
}

}  // namespace prefopt
