#include "model/weight_store.h"

#include "base/crypto/hash.h"

namespace prefopt {
namespace {

using AdaptedModules = std::map<std::string, const AdapterSpec::Module*>;

/// Returns one update for all of a projection's adapted modules. With dropout, each module needs its own
/// mask, and so gets its own update.
std::vector<ops::LowRank> lora_updates(const Adapter& adapter, const AdaptedModules& adapted,
                                       const std::string& prefix, const ProjectionSpec& projection) {
  const double dropout = adapter.spec.dropout;
  std::vector<ops::LowRank> updates;
  std::string first_down;
  for (int64_t outputs_so_far = 0; const ProjectionSpec::Module& part : projection.modules) {
    const int64_t first_output = std::exchange(outputs_so_far, outputs_so_far + part.outputs);
    const auto found = adapted.find(prefix + projection.weight_of(part));
    if (found == adapted.end()) continue;
    const AdapterSpec::Module& module = *found->second;
    if (updates.empty() || dropout > 0) {
      updates.push_back({{}, {}, adapter.spec.scale(), std::nullopt});
      first_down = module.down_factor();
    }
    ops::LowRank& update = updates.back();
    update.down = adapter.parameters.joined(first_down, module.down_factor());
    update.ups.push_back({adapter.parameters.weight(module.up_factor()), first_output});
    if (dropout > 0)
      update.dropout.emplace(dropout,
                             static_cast<uint32_t>(fingerprint(std::as_bytes(std::span(module.name)))));
  }
  return updates;
}

/// A projection's own weights, without LoRA.
ops::Projection base_projection(const Parameters& base, const std::string& prefix,
                                const ProjectionSpec& projection) {
  const ProjectionSpec::Module &first = projection.modules.front(), &last = projection.modules.back();
  ops::Projection result{{}, base.joined(prefix + first.name + ".bias", prefix + last.name + ".bias")};
  bool is_dense = true;
  for (const ProjectionSpec::Module& module : projection.modules) {
    const Parameter& weight = *base.layout().find(prefix + projection.weight_of(module));
    is_dense &= !weight.format;
    if (!weight.format) result.parts.emplace_back(base.weight(weight.name).value);
    std::ranges::copy(base.matrices(weight), std::back_inserter(result.parts));
  }
  if (!is_dense) return result;
  Weight weight = base.joined(prefix + projection.weight_of(first), prefix + projection.weight_of(last));
  for (at::Tensor* view : {&weight.value, &weight.gradient}) {
    if (projection.is_transposed && view->defined()) *view = view->mT();
  }
  return {weight, result.bias};
}

}  // namespace

WeightStore::WeightStore(const ModelSpec& spec, const Parameters& base, const Adapter* adapter)
    : gatherer_(base.gatherer()) {
  TORCH_CHECK(gatherer_ || base.windows().empty(), "fully sharded weights need a gatherer");
  const AdaptedModules adapted = adapter != nullptr ? adapter->spec.modules_by_weight() : AdaptedModules();
  for (const Block& block : spec.blocks) {
    BlockWeights weights{{}, {}, blocks_.size()};
    for (const std::string& name : block.tensors()) weights.tensors.push_back(base.weight(name));
    for (const AdapterSpec::Copy& copy :
         adapter != nullptr ? adapter->spec.copies : std::vector<AdapterSpec::Copy>()) {
      if (copy.block == blocks_.size())
        weights.tensors.at(static_cast<size_t>(copy.tensor)) = adapter->parameters.weight(copy.parameter());
    }
    for (const ProjectionSpec& projection : block.projections()) {
      const std::string& prefix = block.prefix();
      weights.projections.push_back(base_projection(base, prefix, projection));
      if (adapter != nullptr)
        weights.projections.back().updates = lora_updates(*adapter, adapted, prefix, projection);
    }
    blocks_.push_back(std::make_shared<const BlockWeights>(std::move(weights)));
  }
}

}  // namespace prefopt
