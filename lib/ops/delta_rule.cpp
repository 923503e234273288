#include "ops/delta_rule.h"

#include "ops/cpu/kernels.h"
#include "ops/cpu/launch.h"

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

/// Calls `body` with each value head on each root's tree. The heads that share a key head take turns.
template <class Body>
void for_delta_heads(const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree,
                     const Body& body) {
  const auto roots = chunks_by_root(tree);
  const DeltaInputs wide{widen(in.qkv), in.log_decay, in.beta};
  const int64_t group = heads.value / heads.key;
  cpu::for_each_in_turn(std::ssize(roots) * heads.key, [&](int64_t task) {
    const int64_t first = task % heads.key * group;
    for (int64_t head = first; head < first + group; ++head) {
      body(head, cpu::DeltaHead{operands_of_head(wide, heads, head), heads.qkv(), heads.value,
                                heads.key_width, heads.value_width, roots[task / heads.key]});
    }
  });
}

}  // namespace

at::Tensor delta_rule(Kernels kernels, const DeltaInputs& in, const DeltaHeads& heads,
                      const TokenTree& tree) {
  const TimedOp timed("delta rule");
  if (!takes_vector_kernel(kernels, in)) return chunked_delta_rule(kernels, in, heads, tree);
  const at::Tensor out = in.beta.new_empty({in.qkv.size(0), heads.values()});
  for_delta_heads(in, heads, tree, [&](int64_t head, const cpu::DeltaHead& work) {
    cpu::delta_rule(work, raw<float>(out) + head * heads.value_width);
  });
  return out.to(in.qkv.scalar_type());
}

at::Tensor delta_rule_step(const DeltaInputs& in, const DeltaHeads& heads, at::Tensor& state) {
  const at::Tensor qkv = widen(in.qkv).view(-1);
  const at::Tensor queries_and_keys = qkv.narrow(0, 0, 2 * heads.keys())
                                          .view({2, heads.key, 1, heads.key_width})
                                          .repeat_interleave(heads.value / heads.key, 1);
  const at::Tensor keys = queries_and_keys[1];
  state = state.defined() ? state.mul(in.log_decay.exp().view({-1, 1, 1}))
                          : qkv.new_zeros({heads.value, heads.key_width, heads.value_width});
  const at::Tensor errors = qkv.slice(0, 2 * heads.keys()).view({heads.value, 1, -1}).sub(keys.bmm(state));
  state.addcmul_(keys.mT(), errors.mul_(in.beta.view({-1, 1, 1})));
  return queries_and_keys[0].bmm(state).view({1, -1}).to(in.qkv.scalar_type());
}

DeltaInputs delta_rule_backward(Kernels kernels, const at::Tensor& d_out, const DeltaInputs& in,
                                const DeltaHeads& heads, const TokenTree& tree) {
  const TimedOp timed("delta rule");
  if (!takes_vector_kernel(kernels, in)) return chunked_delta_rule_backward(kernels, d_out, in, heads, tree);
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
