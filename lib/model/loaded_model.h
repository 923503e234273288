#pragma once

#include "model/decoder.h"

namespace prefopt {

/// A model on a device: room for its weights, and for its LoRA adapter if it has one.
struct LoadedModel {
  /// With `training`, the adapter gets gradients, or else all the weights do. Without it the model is only
  /// run.
  LoadedModel(ModelSpec its_spec, const std::optional<AdapterSpec>& its_adapter,
              const ops::Backend& its_backend, std::optional<ShardSpec> training = std::nullopt)
      : spec(std::move(its_spec)),
        backend(its_backend),
        base(spec.layout(), backend.options,
             training && !its_adapter ? Parameters::Use::trained : Parameters::Use::frozen,
             its_adapter ? ShardSpec() : training.value_or(ShardSpec())) {
    if (its_adapter) adapter.emplace(*its_adapter, backend.options, training.value_or(ShardSpec()));
  }

  [[nodiscard]] const Parameters& trained() const { return adapter ? adapter->parameters : base; }
  [[nodiscard]] Parameters& trained() { return adapter ? adapter->parameters : base; }

  [[nodiscard]] Decoder decoder(const MemoryOptions& options = {}) const { return decoder_as(spec, options); }
  /// A decoder of these weights under another spec of the same model, such as one with longer RoPE.
  [[nodiscard]] Decoder decoder_as(const ModelSpec& other, const MemoryOptions& options = {}) const {
    return {other, base, backend, options, adapter ? &*adapter : nullptr};
  }

  ModelSpec spec;
  ops::Backend backend;
  Parameters base;
  std::optional<Adapter> adapter;
};

}  // namespace prefopt
