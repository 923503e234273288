#include "model/ops/recurrent/delta_rule.h"

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

static_assert(TokenTree::chunk_size_for(Kernels::cpu) == cpu::kChunkTokens);

bool takes_vector_kernel(Kernels kernels, const DeltaInputs& in) {
  return kernels == Kernels::cpu && in.beta.scalar_type() == at::kFloat;
}

/// The chunks of each root, the longest list first.
std::vector<std::vector<cpu::DeltaChunk>> chunks_by_root(const TokenTree& tree) {
  const int64_t none = tree.previous.size(0);
  const int64_t chunks = tree.chunk_tokens.size(0);
  const int64_t size = tree.chunk_tokens.size(1);
  TORCH_CHECK(size <= cpu::kChunkTokens, "the chunks are too long for the CPU's kernel");
  std::vector<std::vector<cpu::DeltaChunk>> roots;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t* const tokens = raw<int64_t>(tree.chunk_tokens) + chunk * size;
    if (tokens[0] == none) break;
    const int64_t parent = raw<int64_t>(tree.chunk_parents)[chunk];
    if (parent == chunks) roots.emplace_back();
    const int64_t root = chunk - std::ssize(roots.back());
    roots.back().push_back(
        {tokens[0], std::find(tokens, tokens + size, none) - tokens, parent == chunks ? -1 : parent - root});
  }
  std::ranges::stable_sort(roots, std::greater(), [](const auto& list) { return list.size(); });
  return roots;
}

cpu::DeltaOperands operands_of_head(const DeltaInputs& in, const DeltaHeads& heads, int64_t head) {
  float* const query = raw<float>(in.qkv) + head / (heads.value / heads.key) * heads.key_width;
  return {query, query + heads.keys(), raw<float>(in.qkv) + 2 * heads.keys() + head * heads.value_width,
          raw<float>(in.log_decay) + head, raw<float>(in.beta) + head};
}

/// Calls `body` with each value head on each root's tree. Heads that share a key head run one after another.
template <class Body>
void for_delta_heads(const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree,
                     const Body& body) {
  const auto roots = chunks_by_root(tree);
  const DeltaInputs wide{widen(in.qkv), in.log_decay, in.beta};
  const int64_t group = heads.value / heads.key;
  cpu::for_each_dynamic(std::ssize(roots) * heads.key, [&](int64_t task) {
    const int64_t first = task % heads.key * group;
    for (int64_t head = first; head < first + group; ++head) {
      body(head, cpu::DeltaHead{operands_of_head(wide, heads, head), heads.qkv(), heads.value,
                                heads.key_width, heads.value_width, roots[task / heads.key]});
    }
  });
}

bool takes_cuda_kernel(Kernels kernels, const DeltaHeads& heads) {
  return kernels == Kernels::cuda && heads.fit_cuda_kernel();
}

cuda::DeltaRule describe_rule(const DeltaInputs& in, const DeltaHeads& heads, const at::Tensor& segments) {
  const std::span records = records_in<const DeltaSegment>(segments);
  return {in.qkv.size(0),
          static_cast<int>(heads.key),
          static_cast<int>(heads.value),
          static_cast<int>(heads.key_width),
          static_cast<int>(heads.value_width),
          raw(in.qkv),
          raw<float>(in.log_decay),
          raw<float>(in.beta),
          records.data(),
          static_cast<int>(records.size())};
}

/// The states and counters that the CUDA kernel's segments pass to each other, for `scans` scans.
struct SegmentScratch {
  SegmentScratch(const cuda::DeltaRule& rule, int64_t scans, const at::Tensor& like)
      : states(like.new_empty({rule.segment_count, rule.value_heads, cuda::kDeltaStateSize}, at::kFloat)),
        counters(like.new_zeros({scans, 1 + int64_t{rule.segment_count} * rule.value_heads}, at::kInt)) {}

  at::Tensor states;
  at::Tensor counters;
};

at::Tensor cuda_delta_rule(const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree,
                           at::Tensor* errors) {
  const cuda::DeltaRule rule = describe_rule(in, heads, tree.segments);
  const SegmentScratch scratch(rule, 1, in.qkv);
  at::Tensor out = in.qkv.new_empty({rule.tokens, heads.values()});
  if (errors != nullptr) *errors = out.new_empty(out.sizes(), at::kFloat);
  cuda::delta_rule(context_of(out), rule,
                   {raw<float>(scratch.states), raw(out), errors != nullptr ? raw<float>(*errors) : nullptr},
                   raw<int>(scratch.counters));
  return out;
}

DeltaInputs cuda_delta_rule_backward(const at::Tensor& d_out, const DeltaInputs& in, const DeltaHeads& heads,
                                     const TokenTree& tree, at::Tensor errors) {
  if (!errors.defined()) cuda_delta_rule(in, heads, tree, &errors);
  const cuda::DeltaRule rule = describe_rule(in, heads, tree.segments);
  const SegmentScratch scratch(rule, 3, in.qkv);
  const at::Tensor d_updates = errors.new_empty(errors.sizes()), terms = errors.new_empty(in.beta.sizes());
  const at::Tensor by_key = errors.new_empty({3, rule.tokens, heads.value, heads.key_width});
  DeltaInputs gradients{in.qkv.new_empty(in.qkv.sizes()), terms.new_empty(terms.sizes()),
                        terms.new_empty(terms.sizes())};
  cuda::delta_rule_backward(
      context_of(d_out), rule,
      {raw<float>(scratch.states), raw(d_out), raw<float>(errors), raw<float>(d_updates),
       raw<float>(by_key[0]), raw<float>(by_key[1]), raw<float>(by_key[2]), raw<float>(terms)},
      raw<int>(scratch.counters),
      {raw(gradients.qkv), raw<float>(gradients.log_decay), raw<float>(gradients.beta)});
  return gradients;
}

/// The plain version for one token. It updates `state` in place.
at::Tensor delta_rule_step(const DeltaInputs& in, const DeltaHeads& heads, const at::Tensor& state) {
  const at::Tensor qkv = widen(in.qkv).view(-1);
  const at::Tensor queries_and_keys = qkv.narrow(0, 0, 2 * heads.keys())
                                          .view({2, heads.key, 1, heads.key_width})
                                          .repeat_interleave(heads.value / heads.key, 1);
  const at::Tensor keys = queries_and_keys[1];
  state.mul_(in.log_decay.exp().view({-1, 1, 1}));
  const at::Tensor errors = qkv.slice(0, 2 * heads.keys()).view({heads.value, 1, -1}).sub(keys.bmm(state));
  state.addcmul_(keys.mT(), errors.mul_(in.beta.view({-1, 1, 1})));
  return queries_and_keys[0].bmm(state).view({1, -1});
}

}  // namespace

at::Tensor delta_rule(Kernels kernels, const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree,
                      at::Tensor* errors) {
  const TimedOp timed("delta rule");
  if (takes_cuda_kernel(kernels, heads)) return cuda_delta_rule(in, heads, tree, errors);
  if (!takes_vector_kernel(kernels, in)) return chunked_delta_rule(in, heads, tree);
  const at::Tensor out = in.beta.new_empty({in.qkv.size(0), heads.values()});
  for_delta_heads(in, heads, tree, [&](int64_t head, const cpu::DeltaHead& work) {
    cpu::delta_rule(work, raw<float>(out) + head * heads.value_width);
  });
  return out.to(in.qkv.scalar_type());
}

int64_t delta_state_size(Kernels kernels, const DeltaHeads& heads) {
  return heads.value *
         (takes_cuda_kernel(kernels, heads) ? cuda::kDeltaStateSize : heads.key_width * heads.value_width);
}

at::Tensor continue_delta_rule(Kernels kernels, const DeltaInputs& in, const DeltaHeads& heads,
                               std::span<const DeltaSegment> segments, const at::Tensor& on_device,
                               const at::Tensor& states) {
  const TimedOp timed("delta rule");
  at::Tensor out = in.qkv.new_empty({in.qkv.size(0), heads.values()});
  if (takes_cuda_kernel(kernels, heads)) {
    cuda::delta_rule(context_of(out), describe_rule(in, heads, on_device),
                     {raw<float>(states), raw(out), nullptr}, nullptr);
    return out;
  }
  for (const DeltaSegment& segment : segments) {
    const auto rows = [&](const at::Tensor& all) { return all.narrow(0, segment.begin, segment.length); };
    const DeltaInputs own{rows(in.qkv), rows(in.log_decay), rows(in.beta)};
    if (segment.source != segment.target) states[segment.target].copy_(states[segment.source]);
    const at::Tensor state = states[segment.target].view({heads.value, heads.key_width, heads.value_width});
    rows(out).copy_(
        segment.length == 1
            ? delta_rule_step(own, heads, state)
            : chunked_delta_rule(own, heads, TokenTree::chain(segment.length, out.device()), state));
  }
  return out;
}

DeltaInputs delta_rule_backward(Kernels kernels, const at::Tensor& d_out, const DeltaInputs& in,
                                const DeltaHeads& heads, const TokenTree& tree, at::Tensor errors) {
  const TimedOp timed("delta rule");
  if (takes_cuda_kernel(kernels, heads))
    return cuda_delta_rule_backward(d_out, in, heads, tree, std::move(errors));
  if (!takes_vector_kernel(kernels, in)) return chunked_delta_rule_backward(d_out, in, heads, tree);
  const at::Tensor upstream = widen(d_out).contiguous();
  DeltaInputs gradients{in.beta.new_zeros(in.qkv.sizes()), in.beta.new_empty(in.beta.sizes()),
                        in.beta.new_empty(in.beta.sizes())};
  for_delta_heads(in, heads, tree, [&](int64_t head, const cpu::DeltaHead& work) {
    cpu::delta_rule_backward(work, raw<float>(upstream) + head * heads.value_width,
                             operands_of_head(gradients, heads, head));
  });
  gradients.qkv = gradients.qkv.to(in.qkv.scalar_type());
  return gradients;
}

}  // namespace prefopt::ops
