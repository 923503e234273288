#include "train/selftest/selftest.h"

#include <fmt/ranges.h>

#include <array>
#include <cmath>

#include "base/error.h"
#include "base/stopwatch.h"
#include "model/device/gpu.h"
#include "model/device/memory.h"
#include "model/ops/cpu/runtime.h"
#include "train/dist/launch.h"
#include "train/selftest/checks.h"
#include "train/selftest/collective_checks.h"

namespace prefopt {
namespace {

using selftest::Check;

struct Size {
  int64_t rows;
  int64_t width;
};
/// The sizes to check: whole 16-byte packs, sizes that leave tails, and several attention blocks.
constexpr std::array<Size, 3> kSizes{{{8, 128}, {7, 301}, {331, 4096}}};
constexpr size_t kQuickSizes = 2;

double tolerance(const Check& check, const ops::Backend& backend) {
  return backend.type() == at::kFloat ? 1e-4 : check.bf16_limit;
}

/// The checks that `model` needs, or those of every family if it is null.
std::vector<Check> all_checks(bool compile, const ModelSpec* model = nullptr) {
  std::vector<Check> checks = selftest::kernel_checks();
  const auto add = [&](std::vector<Check> more) { std::ranges::move(more, std::back_inserter(checks)); };
  if (model == nullptr || !model->formats.empty()) add(selftest::quantization_checks());
  if (model == nullptr || model->is_recurrent) add(selftest::recurrence_checks());
  if (model == nullptr || model->has_experts) add(selftest::expert_checks());
  add(selftest::stream_checks(compile));
  add(selftest::decoding_checks());
  return checks;
}

/// The largest relative distance from the plain float32 version on the CPU; a NaN if any result holds one.
double measure_error(const Check& check, const ops::Backend& backend, std::span<const Size> sizes) {
  double worst = 0;
  for (const auto& [rows, width] : sizes) {
    selftest::Inputs tested(backend);
    selftest::Inputs oracle({at::kFloat, ops::Kernels::plain, false});
    oracle.is_oracle = true;
    const std::vector<at::Tensor> actual = check.prepare(tested, rows, width).run();
    const std::vector<at::Tensor> expected = check.prepare(oracle, rows, width).run();
    for (size_t index = 0; index < actual.size(); ++index) {
      const at::Tensor wanted = expected[index].to(at::kDouble);
      const at::Tensor gap = actual[index].to(at::kCPU, at::kDouble).sub(wanted);
      const auto error = gap.norm().div(wanted.norm().clamp_min(1e-30)).item<double>();
      if (std::isnan(error)) return error;
      worst = std::max(worst, error);
    }
  }
  return worst;
}

double seconds_per_run(const ops::Backend& backend, const std::function<void()>& run) {
  constexpr int kRuns = 20;
  const auto timed = [&](int runs) {
    const Stopwatch stopwatch;
    for (int index = 0; index < runs; ++index) run();
    if (backend.on_gpu()) gpu::synchronize();
    return stopwatch.seconds() / runs;
  };
  timed(2);
  return timed(kRuns);
}

/// Measures a kernel's bandwidth as a share of a plain copy's, on arrays that are larger than any cache.
std::string measure_bandwidth(const Check& check, const ops::Backend& backend) {
  selftest::Inputs inputs(backend);
  inputs.is_timed = true;
  const selftest::Trial probe = check.prepare(inputs, kSizes[0].rows, kSizes[0].width);
  const double bytes_each = probe.stored_arrays * static_cast<double>(c10::elementSize(backend.type())) +
                            probe.float_arrays * sizeof(float);
  if (bytes_each == 0) return "";
  const Size size{backend.on_gpu() ? 16384 : 4096, 4096};
  const selftest::Trial trial = check.prepare(inputs, size.rows, size.width);
  const at::Tensor source = inputs.floats({1}).expand({size.rows, size.width}).contiguous();
  const at::Tensor target = source.clone();
  const double copy_rate = 2 * sizeof(float) / seconds_per_run(backend, [&] { target.copy_(source); });
  return fmt::format("{:.0f}% of a copy's bandwidth",
                     100 * bytes_each / seconds_per_run(backend, trial.run) / copy_rate);
}

/// Runs a check, and prints its error and its verdict. Returns whether it passed.
bool print_outcome(std::ostream& out, const Check& check, const ops::Backend& backend, bool bandwidth) {
  try {
    const double error = measure_error(check, backend, kSizes);
    const bool agrees = error <= tolerance(check, backend);
    out << fmt::format("{:>9.1e}{:>9.0e}  {}", error, tolerance(check, backend), agrees ? "ok" : "FAILED");
    if (bandwidth) out << "  " << measure_bandwidth(check, backend);
    return agrees;
  } catch (const std::exception& error) {
    out << "  FAILED: " << Failure::of(error).first_line();
    return false;
  }
}

/// Runs a check at the quick sizes. Returns a description of its fault, or an empty string if it passes.
std::string find_fault(const Check& check, const ops::Backend& backend) {
  try {
    const double error = measure_error(check, backend, std::span(kSizes).first(kQuickSizes));
    if (error <= tolerance(check, backend)) return "";
    return fmt::format("is off by {:.1e} (limit {:.0e})", error, tolerance(check, backend));
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) throw;
    return fmt::format("did not run ({})", Failure::of(error).first_line());
  }
}

}  // namespace

bool print_checks(std::ostream& out, ops::Backend backend, const std::vector<Check>& checks, bool bandwidth) {
  bool all_agree = true;
  // bf16 comes first, since a GPU trains in it, and one fault can fail all that a process does later.
  for (const at::ScalarType type : {at::kBFloat16, at::kFloat}) {
    backend.options = backend.options.dtype(type);
    for (const Check& check : checks) {
      // Print the name first, so that the log of a crash or a hang ends with it.
      out << fmt::format("{:<26}{:<6}", check.name, backend.precision()) << std::flush;
      all_agree &= print_outcome(out, check, backend, bandwidth);
      out << '\n' << std::flush;
    }
  }
  return all_agree;
}

bool print_selftest(std::ostream& out, ops::Backend backend, bool bandwidth) {
  out << fmt::format("{}, against the plain float32 path on the CPU\n",
                     backend.on_gpu() ? gpu::name() : "the CPU");
  out << fmt::format("{:<26}{:<6}{:>9}{:>9}\n", "check", "type", "error", "limit");
  std::vector<Check> checks = all_checks(true);
  std::ranges::move(selftest::divergence_checks(), std::back_inserter(checks));
  checks.push_back(selftest::eight_bit_check());
  checks.push_back(selftest::offload_check());
  if (backend.packed_attention) {
    for (const int64_t width : {96, 128, 256})
      checks.push_back(selftest::long_attention_check(width, 2, width == 256));
  }
  return print_checks(out, backend, checks, bandwidth);
}

void run_selftest(std::ostream& out, Config config, SelftestChoices choices) {
  const bool on_cpu = config.training.device == Device::cpu || gpu::count() == 0;
  if (on_cpu && choices.collectives && !config.distributed.processes &&
      detect_world().launcher == Launcher::none)
    config.distributed.processes = 2;
  const auto check = [&](Group& group) {
    std::ostream nowhere(nullptr);
    std::ostream& table = group.leads() ? out : nowhere;
    ops::cpu::configure(ops::thread_count(config.training));
    const ops::Backend backend = ops::Backend::choose(config.training, group.world().local_rank);
    const bool agrees = !choices.kernels || (on_cpu && group.world().local_rank > 0) ||
                        print_selftest(table, backend, choices.bandwidth);
    const std::vector<int> wrong = ranks_without(group, agrees);
    const bool collectives_agree =
        !choices.collectives || group.backend_name().empty() ||
        print_collective_checks(table, group, backend.options.device(), choices.bandwidth);
    if (!wrong.empty()) {
      throw RunError(
          "a check failed on rank {}; if it is a kernel, training.fused_kernels=false trains without it",
          fmt::join(wrong, ", "));
    }
    if (!collectives_agree)
      throw RunError("a collective gave a wrong result; check the network, and train on one rank meanwhile");
  };
  run_on_ranks(config.distributed, config.training, check, choices.collectives);
}

void check_kernels(const ops::Backend& backend, const Config& config, const ModelSpec& model) {
  const TrainingConfig& training = config.training;
  std::vector<Check> checks = all_checks(training.compile_model, &model);
  if (training.optimizer == OptimizerKind::adamw_8bit) checks.push_back(selftest::eight_bit_check());
  if (config.model.teacher) std::ranges::move(selftest::divergence_checks(), std::back_inserter(checks));
  if (training.offload == Offload::optimizer) checks.push_back(selftest::offload_check());
  for (const ops::Heads& heads : model.attention_heads)
    checks.push_back(
        selftest::long_attention_check(heads.width, heads.query / heads.key_value, heads.window > 0));
  for (const Check& check : checks) {
    const std::string fault = find_fault(check, backend);
    if (fault.empty()) continue;
    const char* advice = check.advice != nullptr                  ? check.advice
                         : backend.kernels != ops::Kernels::plain ? "training.fused_kernels=false"
                                                                  : "training.device=cpu";
    throw RunError(
        "the self-test failed, and nothing was trained: \"{}\" in {} {}; try "
        "{}. `prefopt selftest` shows every check",
        check.name, backend.precision(), fault, advice);
  }
}

}  // namespace prefopt
