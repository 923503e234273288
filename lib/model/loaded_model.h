#pragma once

#include "model/decoder.h"

namespace prefopt {

/// A model on a device: room for its weights, and for its LoRA adapter if it has one.
struct LoadedModel {
  /// Allocates a model. With `training`, the adapter gets gradients if there is one, and otherwise all the
  /// weights do. Without `training`, the base weights are frozen. `loaded` shares base weights that exist.
  LoadedModel(ModelSpec its_spec, const std::optional<AdapterSpec>& its_adapter,
              const ops::Backend& its_backend, std::optional<ShardSpec> training = std::nullopt,
              const std::optional<Parameters>& loaded = std::nullopt)
      : LoadedModel(std::move(its_spec), its_backend,
                    training && !its_adapter ? Parameters::Use::trained : Parameters::Use::frozen,
                    training.value_or(ShardSpec()), loaded) {
    // An adapter is small, so it is never sharded beyond ZeRO-1.
    ShardSpec sharding = training.value_or(ShardSpec());
    sharding.is_full = false;
    if (its_adapter) adapter.emplace(*its_adapter, backend.options, sharding);
  }
  /// Allocates a model with no adapter. Frozen weights are sharded only by ZeRO-3.
  LoadedModel(ModelSpec its_spec, const ops::Backend& its_backend, Parameters::Use use, ShardSpec sharding,
              const std::optional<Parameters>& loaded = std::nullopt)
      : spec(std::move(its_spec)),
        backend(its_backend),
        base(loaded ? *loaded
                    : Parameters(spec.layout(), backend.options, use,
                                 use == Parameters::Use::trained || sharding.is_full ? sharding : ShardSpec(),
                                 spec.formats)) {}

  [[nodiscard]] const Parameters& trained() const { return adapter ? adapter->parameters : base; }
  [[nodiscard]] Parameters& trained() { return adapter ? adapter->parameters : base; }

  [[nodiscard]] Decoder decoder(const MemoryOptions& options = {}) const { return decoder_as(spec, options); }
  /// A decoder of these weights under another spec of the same model, such as one with longer RoPE.
  [[nodiscard]] Decoder decoder_as(const ModelSpec& other, const MemoryOptions& options = {}) const {
    return {other, base, backend, options, adapter ? &*adapter : nullptr};
  }

  /// The memory that decoding may take in a process that holds only this model: half of what the weights
  /// leave.
  [[nodiscard]] int64_t spare_decoding_bytes(std::optional<int64_t> limit = {}) const {
    const int64_t weights = base.working_bytes();
    // A GPU's usable bytes already exclude the weights. The host's do not.
    const int64_t usable = backend.usable_bytes() - (backend.on_gpu() ? 0 : weights);
    return std::min(usable, limit.value_or(kUnlimitedBytes) - weights) / 2;
  }

  ModelSpec spec;
  ops::Backend backend;
  Parameters base;
  std::optional<Adapter> adapter;
};

}  // namespace prefopt
