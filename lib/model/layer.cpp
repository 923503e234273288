#include "model/layer.h"

#include "base/hash.h"
#include "device/profile.h"
#include "ops/swiglu.h"

namespace prefopt {
namespace {

/// Finds one layer's parts by name.
struct Parts {
  const ModelSpec& spec;
  const Parameters& parameters;
  const Adapter* adapter;
  std::string prefix;
  ops::Kernels kernels;

  [[nodiscard]] Norm norm(const std::string& name) const {
    return {spec, parameters, prefix + name, kernels};
  }

  [[nodiscard]] ops::Projection projection(const ProjectionSpec& stated) const {
    const std::string first = prefix + stated.modules.front().name;
    const std::string last = prefix + stated.modules.back().name;
    ops::Projection joined{parameters.joined(first + ".weight", last + ".weight"),
                           parameters.joined(first + ".bias", last + ".bias")};
    if (adapter == nullptr) return joined;
    int64_t first_output = 0;
    for (const auto& [name, outputs] : stated.modules) {
      const std::string module = prefix + name;
      ops::LowRank update{adapter->parameters.weight(down_factor(module)),
                          adapter->parameters.weight(up_factor(module)), first_output, adapter->spec.scale(),
                          std::nullopt};
      if (adapter->spec.dropout > 0)
        update.dropout.emplace(adapter->spec.dropout,
                               static_cast<uint32_t>(fingerprint(std::as_bytes(std::span(module)))));
      if (update.down.value.defined()) joined.updates.push_back(std::move(update));
      first_output += outputs;
    }
    return joined;
  }

  template <class Branch>
  [[nodiscard]] Branch branch(const BranchSpec& stated) const {
    return {norm(stated.norm_before), projection(stated.in), projection(stated.out), norm(stated.norm_after)};
  }
};

}  // namespace

ops::Heads heads_of(const ModelSpec& spec, bool slides) {
  return {spec.heads, spec.key_value_heads, spec.head_width, spec.attention_scale, slides ? spec.window : 0};
}

Layer::Layer(const ModelSpec& spec, const Parameters& parameters, const Adapter* adapter, int64_t index,
             ops::Kernels kernels)
    : kernels_(kernels),
      heads_(heads_of(spec, spec.layers[index].slides)),
      gate_(spec.gate),
      kind_(spec.layers[index].slides ? 1 : 0),
      rotates_(spec.layers[index].rotates) {
  const Parts parts{spec, parameters, adapter, layer_prefix(index), kernels};
  attention_ = parts.branch<Branch>(spec.attention);
  mlp_ = parts.branch<Branch>(spec.mlp);
  query_key_norms_ = {parts.norm("self_attn.q_norm"), parts.norm("self_attn.k_norm")};
}

at::Tensor Layer::part_of(const at::Tensor& qkv, size_t part) const {
  const int64_t queries = heads_.query * heads_.width;
  return part == 0 ? qkv.narrow(1, 0, queries) : qkv.narrow(1, queries, heads_.key_value * heads_.width);
}

at::Tensor Layer::norm_rows(const at::Tensor& qkv, size_t part) const {
  return part_of(qkv, part).clone(at::MemoryFormat::Contiguous).view({-1, query_key_norms_.at(part).width()});
}

at::Tensor Layer::project_down(const at::Tensor& gate_up, const LayerContext& context) const {
  return ops::linear(kernels_, ops::swiglu(kernels_, gate_up, gate_), mlp_.out, context.row_keys);
}

LayerActivations Layer::activate(const Residual& input, const LayerContext& context) const {
  const at::Tensor& keys = context.row_keys;
  const ops::Normed first = attention_.before.add_and_apply(input.stream, input.branch);
  LayerActivations kept{first.sum, ops::linear(kernels_, first.normed, attention_.in, keys)};
  for (size_t part = 0; part < 2 && query_key_norms_[part].exists(); ++part) {
    kept.query_key[part] = norm_rows(kept.qkv, part);
    part_of(kept.qkv, part)
        .copy_(query_key_norms_[part].apply(kept.query_key[part]).view({kept.qkv.size(0), -1}));
  }
  if (rotates_)
    ops::rope(kernels_, kept.qkv, heads_.query + heads_.key_value, heads_.width, context.angles[kind_]);
  kept.attended = timed_op("attention", [&] {
    if (context.cache != nullptr) return ops::Attended{context.cache->attend(kept.qkv, heads_), {}};
    return context.attention[kind_]->forward(kept.qkv);
  });
  const at::Tensor branch = ops::linear(kernels_, kept.attended.out, attention_.out, keys);
  if (attention_.after.exists()) kept.attention_out = branch;

  const ops::Normed second = mlp_.before.add_and_apply(first.sum, attention_.after.apply(branch));
  kept.middle = second.sum;
  kept.gate_up = ops::linear(kernels_, second.normed, mlp_.in, keys);
  if (mlp_.after.exists()) kept.mlp_out = project_down(kept.gate_up, context);
  return kept;
}

Residual Layer::output(const LayerActivations& activations, const LayerContext& context) const {
  return {activations.middle, mlp_.after.exists() ? mlp_.after.apply(activations.mlp_out)
                                                  : project_down(activations.gate_up, context)};
}

at::Tensor Layer::backward(const at::Tensor& d_output, LayerActivations kept,
                           const LayerContext& context) const {
  if (!kept.qkv.defined()) kept = activate({kept.input, {}}, context);
  const auto through = [&](const ops::Projection& projection, const at::Tensor& d_out, const at::Tensor& x) {
    return ops::linear_backward(kernels_, d_out, x, projection, context.row_keys, context.unit_rows);
  };

  const at::Tensor& gate_up = kept.gate_up;
  ops::swiglu_backward(
      kernels_,
      through(mlp_.out, mlp_.after.backward(d_output, kept.mlp_out), ops::swiglu(kernels_, gate_up, gate_)),
      gate_up, gate_);
  const at::Tensor d_middle =
      mlp_.before.backward(through(mlp_.in, gate_up, mlp_.before.apply(kept.middle)), kept.middle, d_output);

  const at::Tensor d_attended =
      through(attention_.out, attention_.after.backward(d_middle, kept.attention_out), kept.attended.out);
  const at::Tensor d_qkv = timed_op(
      "attention", [&] { return context.attention[kind_]->backward(d_attended, kept.qkv, kept.attended); });
  if (rotates_)
    ops::rope_backward(kernels_, d_qkv, heads_.query + heads_.key_value, heads_.width, context.angles[kind_]);
  for (size_t part = 0; part < 2 && query_key_norms_[part].exists(); ++part) {
    const at::Tensor d_part = query_key_norms_[part].backward(norm_rows(d_qkv, part), kept.query_key[part]);
    part_of(d_qkv, part).copy_(d_part.view({d_qkv.size(0), -1}));
  }
  return attention_.before.backward(through(attention_.in, d_qkv, attention_.before.apply(kept.input)),
                                    kept.input, d_middle);
}

}  // namespace prefopt
