#pragma once

#include "model/decoder.h"

namespace prefopt {

/// Room for the weights of a model that is only run, and for its adapter if it has one.
struct FrozenModel {
  FrozenModel(const ModelSpec& spec, const std::optional<AdapterSpec>& its_adapter,
              const ops::Backend& its_backend)
      : backend(its_backend), base(spec.layout(), backend.options, Parameters::Use::frozen) {
    if (its_adapter) adapter.emplace(*its_adapter, backend.options);
  }

  [[nodiscard]] Decoder decoder(const ModelSpec& spec, const Thrift& thrift = {}) const {
    return {spec, base, backend, thrift, adapter ? &*adapter : nullptr};
  }

  ops::Backend backend;
  Parameters base;
  std::optional<Adapter> adapter;
};

}  // namespace prefopt
