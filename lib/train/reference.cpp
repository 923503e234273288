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

void add_weights(Digest& digest, const Parameters& parameters) {
  for (const at::Tensor& piece : parameters.working().split(kPieceElements))
    digest.add_bytes(bytes_of(piece.cpu()));
}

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
  scorer.after_round = [&, pause = scorer.after_round] {
    if (!scorer.hides_data) state.reference_seconds += stopwatch.seconds();
    pause();
    stopwatch = {};
  };
  scorer.score_reference(rounds);
  if (!scorer.hides_data) state.reference_seconds += stopwatch.seconds();
}

std::string identify_reference(const Config& config, const RunPlan& plan, const ModelFolder& model,
                               const Parameters& weights, const Adapter* adapter, Group& group,
                               RunState& state) {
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

    add_weights(digest, weights);
    if (adapter != nullptr) {
      for (const AdapterSpec::Module& module : adapter->spec.modules) digest.add_field(module.name);
      add_weights(digest, adapter->parameters);
    }
  }
  const Json identity = group.from_leader(digest.hex());
  state.reference_seconds += stopwatch.seconds();
  return identity.get<std::string>();
}

}  // namespace prefopt
