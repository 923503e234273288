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
    if (adapter != nullptr) joined.updates = updates_of(stated);
    return joined;
  }

  /// One update for all the adapted modules. With dropout each has its own mask, and so its own update.
  [[nodiscard]] std::vector<ops::LowRank> updates_of(const ProjectionSpec& stated) const {
    const double dropout = adapter->spec.dropout;
    std::vector<ops::LowRank> updates;
    std::string first_down;
    int64_t outputs_so_far = 0;
    for (const auto& [name, outputs] : stated.modules) {
      const std::string module = prefix + name;
      const ops::LowRank::Up up{adapter->parameters.weight(up_factor(module)), outputs_so_far};
      outputs_so_far += outputs;
      if (!up.weight.value.defined()) continue;
      if (updates.empty() || dropout > 0) {
        updates.push_back({{}, {}, adapter->spec.scale(), std::nullopt});
        first_down = down_factor(module);
      }
      ops::LowRank& update = updates.back();
      update.down = adapter->parameters.joined(first_down, down_factor(module));
      update.ups.push_back(up);
      if (dropout > 0)
        update.dropout.emplace(dropout, static_cast<uint32_t>(fingerprint(std::as_bytes(std::span(module)))));
    }
    return updates;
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

at::Tensor Layer::project_down(LayerActivations& kept, const LayerContext& context) const {
  return ops::linear(kernels_, ops::swiglu(kernels_, kept.gate_up, gate_), mlp_.out, context.row_keys,
                     &kept.mlp_bottlenecks.out);
}

LayerActivations Layer::activate(const Residual& input, const LayerContext& context) const {
  const at::Tensor& keys = context.row_keys;
  const ops::Normed first = attention_.before.add_and_apply(input.stream, input.branch);
  LayerActivations kept{first.sum};
  kept.qkv = ops::linear(kernels_, first.normed, attention_.in, keys, &kept.attention_bottlenecks.in);
  for (size_t part = 0; part < 2 && query_key_norms_[part].exists(); ++part)
    kept.query_key[part] = query_key_norms_[part].apply_to_heads(part_of(kept.qkv, part));
  if (rotates_)
    ops::rope(kernels_, kept.qkv, heads_.query + heads_.key_value, heads_.width, context.angles[kind_]);
  kept.attended = timed_op("attention", [&] {
    if (context.cache != nullptr) return ops::Attended{context.cache->attend(kept.qkv, heads_), {}};
    return context.attention[kind_]->forward(kept.qkv);
  });
  const at::Tensor branch =
      ops::linear(kernels_, kept.attended.out, attention_.out, keys, &kept.attention_bottlenecks.out);
  if (attention_.after.exists()) kept.attention_out = branch;

  const ops::Normed second = mlp_.before.add_and_apply(first.sum, attention_.after.apply(branch));
  kept.middle = second.sum;
  kept.gate_up = ops::linear(kernels_, second.normed, mlp_.in, keys, &kept.mlp_bottlenecks.in);
  if (mlp_.after.exists()) kept.mlp_out = project_down(kept, context);
  return kept;
}

Residual Layer::output(LayerActivations& kept, const LayerContext& context) const {
  return {kept.middle, mlp_.after.exists() ? mlp_.after.apply(kept.mlp_out) : project_down(kept, context)};
}

at::Tensor Layer::backward(const at::Tensor& d_output, LayerActivations kept,
                           const LayerContext& context) const {
  if (!kept.qkv.defined()) kept = activate({kept.input, {}}, context);
  const auto through = [&](const ops::Projection& projection, const ops::Bottlenecks& bottlenecks,
                           const at::Tensor& d_out, const at::Tensor& x) {
    return ops::linear_backward(kernels_, d_out, x, projection, context.row_keys, bottlenecks, context.units);
  };

  const at::Tensor& gate_up = kept.gate_up;
  ops::swiglu_backward(
      kernels_,
      through(mlp_.out, kept.mlp_bottlenecks.out, mlp_.after.backward(d_output, kept.mlp_out),
              ops::swiglu(kernels_, gate_up, gate_)),
      gate_up, gate_);
  const at::Tensor d_middle =
      mlp_.before.backward(through(mlp_.in, kept.mlp_bottlenecks.in, gate_up, mlp_.before.apply(kept.middle)),
                           kept.middle, d_output);

  const at::Tensor d_attended =
      through(attention_.out, kept.attention_bottlenecks.out,
              attention_.after.backward(d_middle, kept.attention_out), kept.attended.out);
  const at::Tensor d_qkv = timed_op(
      "attention", [&] { return context.attention[kind_]->backward(d_attended, kept.qkv, kept.attended); });
  if (rotates_)
    ops::rope_backward(kernels_, d_qkv, heads_.query + heads_.key_value, heads_.width, context.angles[kind_]);
  for (size_t part = 0; part < 2 && query_key_norms_[part].exists(); ++part)
    query_key_norms_[part].backward_through_heads(part_of(d_qkv, part), kept.query_key[part]);
  return attention_.before.backward(
      through(attention_.in, kept.attention_bottlenecks.in, d_qkv, attention_.before.apply(kept.input)),
      kept.input, d_middle);
}

}  // namespace prefopt
