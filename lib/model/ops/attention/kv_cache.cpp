#include "model/ops/attention/kv_cache.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "model/ops/attention/sinks.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

/// `queries` is [texts, new tokens, query heads * width], and `seen` is [texts, keys, the cache's columns].
at::Tensor attend_to_gathered(const at::Tensor& queries, const at::Tensor& seen, const at::Tensor& distances,
                              const Heads& heads, const at::Tensor& sinks) {
  const int64_t texts = queries.size(0);
  const int64_t count = queries.size(1);
  const auto by_head = [&](const at::Tensor& rows) {
    return widen(rows).unflatten(2, {-1, heads.width}).transpose(1, 2);
  };
  const auto keys_and_values = by_head(seen).chunk(2, 1);
  // The query heads that share a key head are rows of one product.
  const at::Tensor scores = by_head(queries)
                                .reshape({texts, heads.key_value, -1, heads.width})
                                .matmul(keys_and_values[0].mT())
                                .mul_(heads.scale);
  const at::Tensor unseen = distances.lt(0);
  if (heads.window > 0) unseen.logical_or_(distances.ge(heads.window));
  scores.view({texts, heads.query, count, -1})
      .masked_fill_(unseen.unsqueeze(1), -std::numeric_limits<float>::infinity());
  at::Tensor out = scores.softmax(-1)
                       .matmul(keys_and_values[1])
                       .view({texts, heads.query, count, heads.width})
                       .transpose(1, 2)
                       .reshape({texts * count, -1})
                       .contiguous();
  if (sinks.defined())
    apply_sinks(out, scores.logsumexp(-1).view({texts, heads.query, count}).mT().flatten(0, 1), sinks);
  return out;
}

}  // namespace

CachedAttention::CachedAttention(Kernels kernels, std::span<const CachedPiece> pieces,
                                 const at::TensorOptions& options, Upload& lists) {
  std::vector<int64_t> new_places;
  for (const CachedPiece& piece : pieces)
    std::ranges::copy(piece.places.last(piece.count), std::back_inserter(new_places));
  new_places_ = lists.add(new_places);
  if (kernels == Kernels::cuda) {
    list({pieces.begin(), pieces.end()}, lists);
    return;
  }
  if (kernels == Kernels::cpu && options.dtype() == at::kFloat) {
    for (const auto& [begin, count, places] : pieces) {
      for (int64_t token = 0; token < count; ++token)
        in_place_.push_back({begin + token, 1, places.first(places.size() - count + token + 1)});
    }
    return;
  }
  std::vector<CachedPiece> singles;
  for (const CachedPiece& piece : pieces)
    piece.count == 1 ? singles.push_back(piece) : gather({&piece, 1}, options.device());
  std::ranges::stable_sort(singles, std::greater(),
                           [](const CachedPiece& each) { return each.places.size(); });
  for (std::span<const CachedPiece> left = singles; !left.empty();) {
    const auto count = std::clamp<int64_t>(kMostGathered / std::ssize(left[0].places), 1, std::ssize(left));
    gather(left.first(count), options.device());
    left = left.subspan(count);
  }
}

void CachedAttention::gather(std::span<const CachedPiece> pieces, at::Device device) {
  const size_t keys = pieces[0].places.size();
  std::vector<int64_t> tokens, positions, places;
  for (const auto& [begin, count, own] : pieces) {
    for (int64_t index = 0; index < count; ++index) {
      tokens.push_back(begin + index);
      positions.push_back(std::ssize(own) - count + index);
    }
    // The padding repeats a row that has been written, since a weight of zero would not hide a NaN.
    places.insert(places.end(), own.begin(), own.end());
    places.insert(places.end(), keys - own.size(), own[0]);
  }
  const at::Tensor queries = at::tensor(positions).to(device).view({std::ssize(pieces), -1, 1});
  gathered_.push_back({at::tensor(tokens).to(device), at::tensor(places).to(device),
                       queries.sub(at::arange(static_cast<int64_t>(keys), queries.options()))});
}

void CachedAttention::list(std::vector<CachedPiece> pieces, Upload& lists) {
  std::ranges::stable_partition(pieces, [](const CachedPiece& piece) { return piece.count > 1; });
  std::vector<CachedQuery> queries;
  std::vector<int64_t> places, tokens;
  std::vector<int32_t> query_offsets{0}, key_offsets{0};
  for (const auto& [begin, count, own] : pieces) {
    for (int64_t index = 0; index < count; ++index) {
      queries.push_back({begin + index, std::ssize(places), std::ssize(own) - count + index + 1});
      if (count > 1) tokens.push_back(begin + index);
    }
    places.insert(places.end(), own.begin(), own.end());
    if (count == 1) continue;
    query_offsets.push_back(static_cast<int32_t>(tokens.size()));
    key_offsets.push_back(static_cast<int32_t>(places.size()));
    listed_.longest_queries = std::max(listed_.longest_queries, count);
    listed_.longest_keys = std::max(listed_.longest_keys, std::ssize(own));
  }
  listed_.keys = key_offsets.back();
  listed_.queries = lists.add(queries);
  listed_.tokens = lists.add(tokens);
  listed_.query_offsets = lists.add(query_offsets);
  listed_.key_offsets = lists.add(key_offsets);
  listed_.places = lists.add(places);  // This list goes last, since its length varies between passes.
}

void CachedAttention::attend_listed(const at::Tensor& qkv, const Heads& heads, const at::Tensor& cache,
                                    const at::Tensor& sinks, const at::Tensor& out) const {
  std::span queries = records_in<const CachedQuery>(listed_.queries);
  if (listed_.keys > 0 && heads.uses_flash(qkv.scalar_type()) && heads.width % 8 == 0) {
    const auto by_head = [&](const at::Tensor& rows) { return rows.unflatten(1, {-1, heads.width}); };
    const auto seen = by_head(cache.index_select(0, listed_.places.narrow(0, 0, listed_.keys))).chunk(2, 1);
    const bool slides = heads.window > 0 && listed_.longest_keys > heads.window;
    const auto side = [&](int64_t size) { return slides ? std::optional(size) : std::nullopt; };
    const auto results = at::_flash_attention_forward(
        by_head(qkv.narrow(1, 0, out.size(1)).index_select(0, listed_.tokens)), seen[0], seen[1],
        listed_.query_offsets, listed_.key_offsets, listed_.longest_queries, listed_.longest_keys, 0.0, true,
        false, heads.scale, side(heads.window - 1), side(0));
    const at::Tensor attended = std::get<0>(results).flatten(1).contiguous();
    if (sinks.defined()) apply_sinks(attended, std::get<1>(results).t(), sinks);
    out.index_copy_(0, listed_.tokens, attended);
    queries = queries.subspan(listed_.tokens.size(0));
  }
  cuda::attend_to_cache(
      context_of(qkv),
      {static_cast<int>(heads.query), static_cast<int>(heads.key_value), static_cast<int>(heads.width),
       static_cast<int>(std::min<int64_t>(heads.window, INT32_MAX)), static_cast<float>(heads.scale),
       raw(qkv), raw(cache), raw(sinks), raw<int64_t>(listed_.places), queries.data(), std::ssize(queries)},
      raw(out));
}

void CachedAttention::attend_in_place(const at::Tensor& qkv, const Heads& heads, const at::Tensor& cache,
                                      const at::Tensor& sinks, const at::Tensor& out) const {
  const cpu::Rows queries(qkv), results(out);
  const float* const rows = raw<float>(cache);
  const int64_t stride = cache.size(1);
  const int64_t group = heads.query / heads.key_value;
  cpu::for_each_dynamic(std::ssize(in_place_) * heads.key_value, [&](int64_t task) {
    // The tasks go head by head, so that the keys which texts share stay in cache.
    const CachedPiece& piece = in_place_[task % in_place_.size()];
    const int64_t column = task / std::ssize(in_place_) * heads.width;
    const int64_t length = std::ssize(piece.places);
    cpu::attend_to_cache(
        {queries[piece.begin] + group * column, rows + column, rows + stride / 2 + column, stride,
         piece.places.last(heads.window > 0 ? std::min(heads.window, length) : length), group, heads.width,
         static_cast<float>(heads.scale), results[piece.begin] + group * column,
         sinks.defined() ? raw<float>(sinks) + group * column / heads.width : nullptr});
  });
}

at::Tensor CachedAttention::attend(const at::Tensor& qkv, const Heads& heads, const at::Tensor& cache,
                                   const at::Tensor& sinks) const {
  const TimedOp timed("attention");
  const at::Tensor queries = qkv.narrow(1, 0, heads.query * heads.width);
  cache.index_copy_(0, new_places_, qkv.slice(1, queries.size(1)));
  const at::Tensor out = queries.new_empty(queries.sizes());
  if (listed_.queries.defined()) attend_listed(qkv, heads, cache, sinks, out);
  if (!in_place_.empty()) attend_in_place(qkv, heads, cache, sinks, out);
  for (const auto& [tokens, places, distances] : gathered_) {
    const int64_t texts = distances.size(0);
    const at::Tensor attended =
        attend_to_gathered(queries.index_select(0, tokens).unflatten(0, {texts, -1}),
                           cache.index_select(0, places).unflatten(0, {texts, -1}), distances, heads, sinks);
    out.index_copy_(0, tokens, attended.to(out.scalar_type()));
  }
  return out;
}

}  // namespace prefopt::ops
