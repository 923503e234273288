#include "run/reference_identity.h"

#include <torch/version.h>
#include <unistd.h>

#include <algorithm>

#include "base/crypto/hash.h"
#include "base/os/machine.h"
#include "model/device/gpu.h"
#include "model/ops/cpu/gemm.h"

namespace prefopt {
namespace {

/// Describes the binary and the processor. Returns null if the binary is not readable.
Json describe_machine(const RunSettings& settings) {
  const fs::path path = "/proc/self/exe";
  if (::access(path.c_str(), R_OK) != 0) return {};
  const File binary(path, File::Mode::read);
  Digest digest;
  digest.add_bytes(binary, binary.size());
  digest.add_field(TORCH_VERSION);
  digest.add_field(settings.backend.on_gpu() ? gpu::name() : processor_name() + ops::cpu::describe_onednn());
  return {digest.hex(), settings.threads};
}

}  // namespace

std::string identify_reference(const Config& config, const RunSettings& settings, const ModelFolder& model,
                               const Json& weights, const Adapter* adapter, Group& group) {
  const std::vector<Json> machines = group.all_gather(describe_machine(settings));
  if (std::ranges::any_of(machines, &Json::is_null)) return "";
  Digest digest;
  if (group.leads()) {
    Json facts = to_stored(settings.choices());
    facts.erase("recomputed_layers");
    facts.erase("offload");
    facts["more"] = {settings.collator.limits.micro_pairs,
                     settings.collator.share_prefix,
                     settings.collator.score_prompt,
                     settings.collator.head_cost,
                     config.data.max_length,
                     config.training.fused_kernels,
                     machines,
                     model.config,
                     model.spec.quantization,
                     adapter != nullptr ? adapter->spec.scale() : 0};
    digest.add_field(dump_json(facts));
    for (const Json& each : weights) digest.add_field(each.get<std::string>());
    if (adapter != nullptr) {
      for (const AdapterSpec::Module& module : adapter->spec.modules) digest.add_field(module.name);
    }
  }
  return group.broadcast(digest.hex());
}

}  // namespace prefopt
