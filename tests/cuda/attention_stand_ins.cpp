// CPU stand-ins for LibTorch's CUDA-only attention operators. They refuse what the real ones refuse or get
// wrong, and fill with NaN what those leave unwritten.

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <cmath>

namespace prefopt::test {
namespace {

using at::Tensor;

/// One variable-length problem: [rows, heads, width] against [keys, key heads, width].
class Problem {
 public:
  Problem(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& query_offsets,
          const Tensor& key_offsets, int64_t most_rows, int64_t most_keys, double scale, int64_t window,
          bool is_causal = true)
      : query_(query.to(at::kDouble)),
        key_(key.to(at::kDouble)),
        value_(value.to(at::kDouble)),
        type_(query.scalar_type()),
        scale_(scale),
        window_(window),
        is_causal_(is_causal) {
    for (const Tensor& tensor : {query, key, value}) {
      TORCH_CHECK(tensor.dim() == 3 && tensor.scalar_type() == type_ && tensor.stride(2) == 1 &&
                      tensor.size(2) % 8 == 0,
                  "bad operand");
      TORCH_CHECK(tensor.stride(0) % 8 == 0 && tensor.stride(1) % 8 == 0 && tensor.storage_offset() % 8 == 0,
                  "misaligned operand");
    }
    TORCH_CHECK(query_offsets.is_contiguous() && key_offsets.is_contiguous() &&
                query_offsets.sizes() == key_offsets.sizes());
    const int32_t* rows = query_offsets.data_ptr<int32_t>();
    const int32_t* keys = key_offsets.data_ptr<int32_t>();
    TORCH_CHECK(rows[0] == 0 && keys[0] == 0);
    for (int64_t index = 1; index < query_offsets.numel(); ++index) {
      const Range range{rows[index - 1], rows[index] - rows[index - 1], keys[index - 1],
                        keys[index] - keys[index - 1]};
      TORCH_CHECK(range.rows >= 0 && range.rows <= most_rows &&
                      range.keys >= (is_causal ? range.rows : std::min<int64_t>(range.rows, 1)) &&
                      range.keys <= most_keys,
                  "bad offsets or maxima");
      if (range.rows > 0) ranges_.push_back(range);
    }
  }

  /// The output, and the log-sum-exps as [heads, rows].
  [[nodiscard]] std::pair<Tensor, Tensor> forward() const {
    const Tensor out = unwritten(query_);
    const Tensor log_sums = unwritten(query_.select(2, 0));
    for (const Range& range : ranges_) {
      const Tensor scores = scores_of(range);
      rows_of(out, range).copy_(scores.softmax(2).bmm(keys_of(value_, range)));
      rows_of(log_sums, range).copy_(scores.logsumexp(2));
    }
    return {out.to(type_), log_sums.t().to(at::kFloat).contiguous()};
  }

  /// From the saved output and sums, as the kernels do it, so that passing the wrong ones shows.
  [[nodiscard]] std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& d_out, const Tensor& out,
                                                            const Tensor& log_sums) const {
    TORCH_CHECK(d_out.sizes() == query_.sizes() && out.sizes() == query_.sizes() &&
                d_out.scalar_type() == type_ && out.scalar_type() == type_);
    const Tensor d_query = unwritten(query_);
    const Tensor d_key = unwritten(key_);
    const Tensor d_value = unwritten(value_);
    for (const Range& range : ranges_) {
      const Tensor upstream = rows_of(d_out, range).to(at::kDouble);
      const Tensor weights = (scores_of(range) - rows_of(log_sums.t(), range).unsqueeze(2)).exp();
      const Tensor d_scores =
          scale_ * weights *
          (upstream.bmm(keys_of(value_, range).mT()) - (upstream * rows_of(out, range)).sum(2, true));
      const auto put = [&](const Tensor& into, const Tensor& by_query_head) {
        into.narrow(0, range.first_key, range.keys)
            .copy_(by_query_head.unflatten(0, {key_.size(1), -1}).sum(1).transpose(0, 1));
      };
      rows_of(d_query, range).copy_(d_scores.bmm(keys_of(key_, range)));
      put(d_key, d_scores.mT().bmm(rows_of(query_, range)));
      put(d_value, weights.mT().bmm(upstream));
    }
    return {d_query.to(type_), d_key.to(type_), d_value.to(type_)};
  }

 private:
  struct Range {
    int64_t first_row;
    int64_t rows;
    int64_t first_key;
    int64_t keys;
  };

  static Tensor unwritten(const Tensor& like) { return like.new_full(like.sizes(), NAN); }
  static Tensor rows_of(const Tensor& tensor, const Range& range) {
    return tensor.narrow(0, range.first_row, range.rows).transpose(0, 1);
  }
  [[nodiscard]] Tensor keys_of(const Tensor& tensor, const Range& range) const {
    return tensor.narrow(0, range.first_key, range.keys)
        .transpose(0, 1)
        .repeat_interleave(query_.size(1) / key_.size(1), 0);
  }
  /// Any causal mask is aligned bottom right.
  [[nodiscard]] Tensor scores_of(const Range& range) const {
    const Tensor hidden = query_.new_full({range.rows, range.keys}, -INFINITY);
    const int64_t lead = range.keys - range.rows;
    const Tensor scores = scale_ * rows_of(query_, range).bmm(keys_of(key_, range).mT()) +
                          hidden.triu(is_causal_ ? lead + 1 : range.keys);
    return window_ > 0 ? scores + hidden.tril(lead - window_) : scores;
  }

  Tensor query_;
  Tensor key_;
  Tensor value_;
  at::ScalarType type_;
  double scale_;
  int64_t window_;  ///< 0 for none
  bool is_causal_;
  std::vector<Range> ranges_;
};

/// A call's arguments by name, since later versions of LibTorch add some.
class Call {
 public:
  Call(const c10::OperatorHandle& op, torch::jit::Stack* stack)
      : schema_(op.schema()), values_(torch::jit::pop(*stack, schema_.arguments().size())) {}

  const c10::IValue& operator[](const char* name) const {
    return values_.at(schema_.argumentIndexWithName(name).value_or(-1));
  }
  [[nodiscard]] Tensor tensor(const char* name) const { return (*this)[name].toTensor(); }

 private:
  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue> values_;
};

Problem flash_problem(const Call& call) {
  const Tensor query = call.tensor("query");
  TORCH_CHECK(query.scalar_type() == at::kBFloat16 && query.size(2) <= 256);
  TORCH_CHECK(call["dropout_p"].toDouble() == 0 && call["max_q"].toInt() > 1);
  const bool slides = !call["window_size_left"].isNone();
  TORCH_CHECK(!slides || call["window_size_right"].toInt() == 0);
  return {query,
          call.tensor("key"),
          call.tensor("value"),
          call.tensor("cum_seq_q"),
          call.tensor("cum_seq_k"),
          call["max_q"].toInt(),
          call["max_k"].toInt(),
          call["scale"].toDouble(),
          slides ? call["window_size_left"].toInt() + 1 : 0,
          call["is_causal"].toBool()};
}

Problem efficient_problem(const Call& call) {
  const Tensor query = call.tensor("query");
  const Tensor key = call.tensor("key");
  const int64_t most_rows = call["max_seqlen_q"].toInt();
  const int64_t most_keys = call["max_seqlen_k"].toInt();
  TORCH_CHECK(query.dim() == 4 && query.size(0) == 1 && query.size(2) == key.size(2),
              "a batch of one, with no grouped queries");
  TORCH_CHECK(most_rows <= query.size(1) && most_keys <= key.size(1) &&
              call["custom_mask_type"].toInt() == 2 && call["bias"].isNone());
  const int64_t window = call["window_size"].isNone() ? 0 : call["window_size"].toInt();
  TORCH_CHECK(window == 0 || call.tensor("cu_seqlens_q").equal(call.tensor("cu_seqlens_k")),
              "the real backward aligns a window top left");
  return {query[0],
          key[0],
          call.tensor("value")[0],
          call.tensor("cu_seqlens_q"),
          call.tensor("cu_seqlens_k"),
          most_rows,
          most_keys,
          call["scale"].toDouble(),
          window};
}

void flash_forward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto [out, log_sums] = flash_problem({op, stack}).forward();
  torch::jit::push(*stack, out, log_sums, at::empty({2}, at::kLong), at::empty({}, at::kLong),
                   at::empty({0}));
}

void flash_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Call call(op, stack);
  TORCH_CHECK(call.tensor("rng_state").numel() == 2);
  const auto [query, key, value] =
      flash_problem(call).backward(call.tensor("grad_out"), call.tensor("out"), call.tensor("logsumexp"));
  torch::jit::push(*stack, query, key, value);
}

/// Calls `copy` with each sequence's log-sum-exps, in [heads, rows] and in the memory-efficient kernel's
/// layout.
void for_log_sums(const Call& call, const Tensor& by_row, const Tensor& by_sequence,
                  const std::function<void(const Tensor&, const Tensor&)>& copy) {
  const Tensor offsets = call.tensor("cu_seqlens_q");
  for (int64_t index = 0; index + 1 < offsets.numel(); ++index) {
    const Tensor rows =
        by_row.slice(1, offsets.data_ptr<int32_t>()[index], offsets.data_ptr<int32_t>()[index + 1]);
    copy(rows, by_sequence[index].narrow(1, 0, rows.size(1)));
  }
}

void efficient_forward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Call call(op, stack);
  TORCH_CHECK(call["compute_log_sumexp"].toBool());
  const auto [out, log_sums] = efficient_problem(call).forward();
  const Tensor padded = log_sums.new_full({call.tensor("cu_seqlens_q").numel() - 1, log_sums.size(0),
                                           (call["max_seqlen_q"].toInt() + 31) / 32 * 32},
                                          NAN);
  for_log_sums(call, log_sums, padded, [](const Tensor& rows, const Tensor& own) { own.copy_(rows); });
  torch::jit::push(*stack, out.unsqueeze(0), padded, at::empty({}, at::kLong), at::empty({}, at::kLong),
                   call["max_seqlen_q"], int64_t{0});
}

void efficient_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Call call(op, stack);
  const Tensor out = call.tensor("out")[0], padded = call.tensor("logsumexp");
  const Tensor log_sums = padded.new_full({out.size(1), out.size(0)}, NAN);
  for_log_sums(call, log_sums, padded, [](const Tensor& rows, const Tensor& own) { rows.copy_(own); });
  const auto [query, key, value] =
      efficient_problem(call).backward(call.tensor("grad_out_")[0], out, log_sums);
  torch::jit::push(*stack, query.unsqueeze(0), key.unsqueeze(0), value.unsqueeze(0), Tensor());
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_flash_attention_forward", torch::CppFunction::makeFromBoxedFunction<flash_forward>());
  library.impl("_flash_attention_backward", torch::CppFunction::makeFromBoxedFunction<flash_backward>());
  library.impl("_efficient_attention_forward",
               torch::CppFunction::makeFromBoxedFunction<efficient_forward>());
  library.impl("_efficient_attention_backward",
               torch::CppFunction::makeFromBoxedFunction<efficient_backward>());
}

}  // namespace
}  // namespace prefopt::test
