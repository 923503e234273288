#include "train/reference.h"

#include <torch/version.h>
#include <unistd.h>

#include <algorithm>

#include "base/hash.h"
#include "base/machine.h"
#include "base/progress.h"
#include "device/gpu.h"
#include "device/profile.h"
#include "ops/cpu/gemm.h"

namespace prefopt {
namespace {

/// Null if the binary may be run but not read.
Json describe_machine(const RunPlan& plan) {
  const fs::path path = "/proc/self/exe";
  if (::access(path.c_str(), R_OK) != 0) return {};
  const File binary(path, File::Mode::read);
  Digest digest;
  digest.add_bytes(binary, binary.size());
  digest.add_field(TORCH_VERSION);
  digest.add_field(plan.backend.on_gpu() ? gpu::name() : processor_name() + ops::cpu::describe_onednn());
  return {digest.hex(), plan.threads};
}

}  // namespace

void score_run(Scorer scorer, StepSampler& sampler, int64_t last_step, RunState& state) {
  const Phase phase("reference");
  Stopwatch stopwatch;
  if (scorer.hides_data) notice("scoring the reference");
  const std::vector<Batch> rounds = sampler.first_uses(state.step, last_step);
  // The count of a private run's rounds is secret, so it shows the same lines however many there are.
  const int64_t lines = scorer.hides_data ? std::min<int64_t>((last_step - state.step) / 10, 100) : 0;
  int64_t shown = 0;
  const auto show_up_to = [&](int64_t count) {
    while (shown < count) notice(fmt::format("scoring the reference {}%", 100 * ++shown / lines));
  };
  int64_t done = 0;
  scorer.after_round = [&, pause = scorer.after_round] {
    show_up_to(lines * ++done / std::ssize(rounds));
    if (!scorer.hides_data) state.reference_seconds += stopwatch.seconds();
    pause();
    stopwatch = {};
  };
  scorer.score_reference(rounds);
  show_up_to(lines);
  if (!scorer.hides_data) state.reference_seconds += stopwatch.seconds();
}

std::string identify_reference(const Config& config, const RunPlan& plan, const ModelFolder& model,
                               const Json& weights, const Adapter* adapter, Group& group, RunState& state) {
  if (config.privacy.is_enabled() || state.step > 0) return "";
  const Phase phase("reference");
  const Stopwatch stopwatch;
  const std::vector<Json> machines = group.gather(describe_machine(plan));
  if (std::ranges::any_of(machines, &Json::is_null)) return "";
  Digest digest;
  if (group.leads()) {
    Json facts = plan.choices();
    facts.erase("recomputed_layers");
    facts["more"] = {plan.collator.limits.micro_pairs,
                     plan.collator.share_prefix,
                     plan.collator.score_prompt,
                     plan.collator.head_cost,
                     config.data.max_length,
                     config.training.fused_kernels,
                     machines,
                     model.config,
                     adapter != nullptr ? adapter->spec.scale() : 0};
    digest.add_field(dump_json(facts));
    for (const Json& each : weights) digest.add_field(each.get<std::string>());
    if (adapter != nullptr) {
      for (const AdapterSpec::Module& module : adapter->spec.modules) digest.add_field(module.name);
    }
  }
  const Json identity = group.from_leader(digest.hex());
  state.reference_seconds += stopwatch.seconds();
  return identity.get<std::string>();
}

}  // namespace prefopt
