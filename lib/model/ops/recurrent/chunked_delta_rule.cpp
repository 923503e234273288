// Within a chunk, let `decay[i][j]` be the decay from token j to token i, `from_start` that from the chunk's
// start, and `to_end` that to its end. With `updates = beta * errors`, and S the state at the start:
//
//     overlap = decay * (K K^T), below the diagonal        scores = decay * (Q K^T)
//     (I + beta * overlap) updates = beta * (V - from_start * K S)
//     out = from_start * Q S + scores updates
//     S at the end = (the whole chunk's decay) S + (to_end * K)^T updates
//
// Only the last line passes from chunk to chunk. All else runs for all chunks at once.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include "model/ops/dispatch.h"
#include "model/ops/recurrent/delta_rule.h"

namespace prefopt::ops {
namespace {

/// The inverse of each `I + below`, where `below` is zero on and above its diagonal.
at::Tensor invert_unit_lower(const at::Tensor& below) {
  return at::linalg_solve_triangular(below, at::eye(below.size(-1), below.options()), false, true, true)
      .contiguous();
}

/// The part of the rule, or of its backward, that passes from chunk to chunk. Each chunk takes a state S,
/// adds `reads @ S` to its `rows`, and yields `decay * S + writes^T @ rows`.
struct StateScan {
  /// Runs the scan, backward if `extra` is given. Forward, a chunk reads its parent's entry of `states` and
  /// writes its own. Backward, it reads its own, and adds its result and its `extra` to its parent's.
  void run(const at::Tensor& extra = {}) const {
    const int64_t chunks = rows.size(0);
    for (int64_t turn = 0; turn < chunks; ++turn) {
      const int64_t chunk = extra.defined() ? chunks - 1 - turn : turn;
      const at::Tensor parent = parents.narrow(0, chunk, 1);
      const at::Tensor state = extra.defined() ? states[chunk] : states.index_select(0, parent)[0];
      rows[chunk].baddbmm_(reads[chunk], state);
      const at::Tensor next = (state * decays[chunk]).baddbmm_(writes[chunk].mT(), rows[chunk]);
      if (extra.defined()) {
        states.index_add_(0, parent, next.add_(extra[chunk]).unsqueeze(0));
      } else {
        states[chunk].copy_(next);
      }
    }
  }

  at::Tensor reads;    ///< [chunks, heads, chunk size, key width]
  at::Tensor writes;   ///< [chunks, heads, chunk size, key width]
  at::Tensor decays;   ///< [chunks, heads, 1, 1]
  at::Tensor parents;  ///< [chunks]
  at::Tensor rows;     ///< [chunks, heads, chunk size, value width]
  at::Tensor states;   ///< [chunks + 1, heads, key width, value width]; the last is the roots'
};

/// The forward pass up to the outputs. Each tensor is [chunks, value heads, chunk size, ...]. Padding has no
/// decay and a beta of zero, so it changes no state.
struct ChunkedPass {
  ChunkedPass(const DeltaInputs& in, const DeltaHeads& its_heads, const TokenTree& its_tree,
              const at::Tensor& carried)
      : heads(its_heads), tree(its_tree) {
    const auto parts = in.qkv.split_with_sizes({heads.keys(), heads.keys(), heads.values()}, 1);
    query = by_chunk(parts[0], heads.key);
    key = by_chunk(parts[1], heads.key);
    value = by_chunk(parts[2], heads.value);
    beta = by_chunk(in.beta, heads.value);
    const at::Tensor log_decay = by_chunk(in.log_decay, heads.value);
    // Each range is summed on its own, since a difference of two long sums would round a short one away.
    decay = log_decay.expand({-1, -1, -1, log_decay.size(2)}).tril(-1).cumsum_(2).exp_().tril_();
    from_start = log_decay.cumsum(2).exp_();
    to_end = decay.select(2, -1).unsqueeze(3);
    overlap = key.matmul(key.mT()).mul_(decay).tril_(-1);
    scores = query.matmul(key.mT()).mul_(decay);
    inverse = invert_unit_lower((beta * overlap).contiguous());

    const at::Tensor solve = inverse * beta.mT();
    scan = {solve.matmul(key * from_start).neg_(),
            (key * to_end).contiguous(),
            from_start.slice(2, -1).contiguous(),
            tree.chunk_parents,
            solve.matmul(value),
            zero_states()};
    if (carried.defined()) scan.states[-1].copy_(carried);
    scan.run();
    if (carried.defined()) carried.copy_(scan.states[-2]);
    starts = std::exchange(scan.states, {}).index_select(0, tree.chunk_parents);
  }

  [[nodiscard]] at::Tensor zero_states() const {
    return key.new_zeros({key.size(0) + 1, heads.value, heads.key_width, heads.value_width});
  }

  /// Cuts [tokens, count * width] into chunks, and repeats each of the `count` heads for its value heads.
  [[nodiscard]] at::Tensor by_chunk(const at::Tensor& rows, int64_t count) const {
    return widen(with_zero_row(rows).index_select(0, tree.chunk_tokens.view(-1)))
        .view({tree.chunk_tokens.size(0), tree.chunk_tokens.size(1), count, 1, -1})
        .expand({-1, -1, -1, heads.value / count, -1})
        .permute({0, 2, 3, 1, 4})
        .contiguous()
        .flatten(1, 2);
  }

  /// Undoes by_chunk(), and sums over the repeated heads.
  [[nodiscard]] at::Tensor by_token(const at::Tensor& chunked, int64_t count) const {
    const at::Tensor summed = count == heads.value ? chunked : chunked.unflatten(1, {count, -1}).sum(2);
    return summed.transpose(1, 2).reshape({tree.chunk_tokens.numel(), -1}).index_select(0, tree.places);
  }

  const DeltaHeads& heads;
  const TokenTree& tree;
  at::Tensor query, key, value, beta;
  at::Tensor decay, from_start, to_end, overlap, scores, inverse;
  StateScan scan;     ///< its rows are the updates
  at::Tensor starts;  ///< the state at each chunk's start
};

at::Tensor row_products(const at::Tensor& left, const at::Tensor& right) {
  return (left * right).sum(3, true);
}

}  // namespace

at::Tensor chunked_delta_rule(const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree,
                              const at::Tensor& state) {
  const ChunkedPass pass(in, heads, tree, state);
  const at::Tensor out =
      pass.query.matmul(pass.starts).mul_(pass.from_start).add_(pass.scores.matmul(pass.scan.rows));
  return pass.by_token(out, heads.value).to(in.qkv.scalar_type());
}

DeltaInputs chunked_delta_rule_backward(const at::Tensor& d_out, const DeltaInputs& in,
                                        const DeltaHeads& heads, const TokenTree& tree) {
  const ChunkedPass pass(in, heads, tree, {});
  const at::Tensor& updates = pass.scan.rows;
  const at::Tensor upstream = pass.by_chunk(d_out, heads.value);

  // 1. Scan backward for the gradients of the updates, and of the states at the chunks' ends.
  const StateScan back{pass.scan.writes,
                       pass.scan.reads,
                       pass.scan.decays,
                       tree.chunk_parents,
                       pass.scores.mT().matmul(upstream),
                       pass.zero_states()};
  back.run((pass.query * pass.from_start).mT().matmul(upstream));
  const at::Tensor d_ends = back.states.slice(0, 0, -1);

  // 2. Backpropagate through the triangular system, to the betas and the values.
  const at::Tensor d_value = pass.inverse.mT().matmul(back.rows);
  const at::Tensor d_beta = row_products(
      d_value,
      pass.value.sub(pass.key.matmul(pass.starts).mul_(pass.from_start)).sub_(pass.overlap.matmul(updates)));
  d_value.mul_(pass.beta);

  // 3. Backpropagate to the queries, and to the keys where they read the state and where they write it.
  const at::Tensor d_scores = upstream.matmul(updates.mT()).mul_(pass.decay);
  const at::Tensor d_overlap = d_value.matmul(updates.mT()).mul_(pass.decay).tril_(-1).neg_();
  const at::Tensor d_query =
      upstream.matmul(pass.starts.mT()).mul_(pass.from_start).add_(d_scores.matmul(pass.key));
  const at::Tensor d_reading =
      d_overlap.matmul(pass.key).sub_(d_value.matmul(pass.starts.mT()).mul_(pass.from_start));
  const at::Tensor d_writing = updates.matmul(d_ends.mT()).mul_(pass.to_end);
  const at::Tensor d_whole_decay = row_products(pass.key, d_writing).sum(2, true) +
                                   row_products(pass.starts, d_ends).sum(2, true) * pass.scan.decays;
  d_writing.add_(d_scores.mT().matmul(pass.query)).add_(d_overlap.mT().matmul(pass.key));

  // 4. Backpropagate to the decays. A token's decay scales all later reads, and cancels for all later writes.
  const at::Tensor d_sums = row_products(pass.query, d_query) + row_products(pass.key, d_reading - d_writing);
  return {at::cat({pass.by_token(d_query, heads.key), pass.by_token(d_reading.add_(d_writing), heads.key),
                   pass.by_token(d_value, heads.value)},
                  1)
              .to(in.qkv.scalar_type()),
          pass.by_token(d_sums.flip(2).cumsum_(2).flip(2) + d_whole_decay, heads.value),
          pass.by_token(d_beta, heads.value)};
}

}  // namespace prefopt::ops
