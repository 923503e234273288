#include "ops/kv_cache.h"

#include <ATen/ops/arange.h>

#include "ops/dispatch.h"

namespace prefopt::ops {

void KvCache::append(const at::Tensor& keys_and_values) {
  const int64_t end = length_ + keys_and_values.size(1);
  if (!stored_.defined() || end > stored_.size(1)) {
    constexpr int64_t kLeastSpare = 64;
    const at::Tensor larger = keys_and_values.new_empty(
        {keys_and_values.size(0), end + std::max(end / 2, kLeastSpare), keys_and_values.size(2)});
    if (length_ > 0) larger.slice(1, 0, length_).copy_(stored_.slice(1, 0, length_));
    stored_ = larger;
  }
  stored_.slice(1, length_, end).copy_(keys_and_values);
  length_ = end;
}

at::Tensor KvCache::attend(const at::Tensor& qkv, const Heads& heads) {
  const int64_t rows = qkv.size(0);
  const int64_t first_query = length_;
  const at::Tensor by_head = widen(qkv).view({rows, -1, heads.width}).transpose(0, 1);
  append(by_head.slice(0, heads.query));

  const int64_t first_key = heads.window > 0 ? std::max<int64_t>(first_query + 1 - heads.window, 0) : 0;
  const at::Tensor seen = stored_.slice(1, first_key, length_);
  // The query heads that share a key head are rows of one product.
  const at::Tensor queries = by_head.slice(0, 0, heads.query).reshape({heads.key_value, -1, heads.width});
  const at::Tensor scores = queries.bmm(seen.slice(0, 0, heads.key_value).transpose(1, 2)).mul_(heads.scale);
  if (rows > 1) {
    const at::TensorOptions places = qkv.options().dtype(at::kLong);
    const at::Tensor distance =
        at::arange(first_query, length_, places).unsqueeze(1).sub(at::arange(first_key, length_, places));
    const at::Tensor unseen =
        distance.lt(0).logical_or(distance.ge(heads.window > 0 ? heads.window : length_));
    scores.view({heads.query, rows, -1}).masked_fill_(unseen, -std::numeric_limits<float>::infinity());
  }
  const at::Tensor out = scores.softmax(-1).bmm(seen.slice(0, heads.key_value));
  return out.view({heads.query, rows, heads.width}).transpose(0, 1).reshape({rows, -1}).to(qkv.scalar_type());
}

}  // namespace prefopt::ops
