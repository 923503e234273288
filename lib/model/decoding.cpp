#include "model/decoding.h"

#include <ATen/ops/empty.h>

#include <bit>

#include "base/arithmetic.h"
#include "base/os/machine.h"
#include "model/families/spec.h"

namespace prefopt {
namespace {

/// Grows the cache's index buffer to fit a pass. Growing drops the graphs, which read the old buffer.
void reserve_lists(DecodingCache& cache, std::span<const ops::CachedPiece> pieces, int64_t taps,
                   at::Device device) {
  constexpr int64_t kWordsOfToken = 8, kWordsOfText = 16, kWordsOfPass = 64;
  int64_t words = kWordsOfPass;
  for (const ops::CachedPiece& piece : pieces)
    words += std::ssize(piece.places) + kWordsOfToken * piece.count + kWordsOfText + 2 * taps;
  const int64_t bytes = words * static_cast<int64_t>(sizeof(int64_t));
  if (cache.lists.defined() && cache.lists.size(0) >= bytes) return;
  constexpr int64_t kLeastBytes = 1 << 20;
  const DecodingGraphs outdated = std::exchange(cache.graphs, {});
  cache.lists = at::empty({std::max(2 * bytes, kLeastBytes)}, at::TensorOptions(device).dtype(at::kByte));
}

}  // namespace

at::Tensor DecodingGraphs::run(int64_t texts, const std::function<at::Tensor()>& pass) {
  const auto [found, is_new] = graphs_.try_emplace(texts);
  // A graph cannot be captured without LibTorch's cache, which is switched off to run a sanitizer.
  static const bool is_uncached = environment("PYTORCH_NO_CUDA_MEMORY_CACHING").has_value();
  if (is_new || is_uncached) return pass();
  Graph& graph = found->second;
  if (!graph.replay) {
    if (!recorder_) recorder_ = gpu::transient_recorder();
    graph.replay = recorder_([&] { graph.logits = pass(); });
  }
  graph.replay();
  return graph.logits;
}

int64_t DecodingPass::padded_texts(int64_t texts) {
  constexpr int64_t kLeast = 16, kLargestStep = 64;
  return round_up(texts, std::clamp(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(texts))), kLeast,
                                    kLargestStep));
}

DecodingPass::DecodingPass(std::span<const Continuation> texts, const ModelSpec& spec, ops::Kernels kernels,
                           const at::TensorOptions& options, DecodingCache& its_cache)
    : cache(its_cache) {
  std::vector<int64_t> ids, its_positions, lasts;
  std::vector<ops::CachedPiece> pieces;
  std::vector<ops::DeltaSegment> segments;
  const auto add = [&](const DecodedText& text, TokenSpan new_tokens) {
    const size_t length = text.length + new_tokens.size();
    TORCH_CHECK(!new_tokens.empty() && length <= text.places.size(),
                "a text has no place for its next tokens");
    pieces.push_back({std::ssize(ids), std::ssize(new_tokens), std::span(text.places).first(length)});
    segments.push_back({std::ssize(ids), std::ssize(new_tokens),
                        text.length == 0 ? cache.zero_state() : text.last_state, text.own_state});
    ids.insert(ids.end(), new_tokens.begin(), new_tokens.end());
    for (int64_t position = text.length; its_positions.size() < ids.size(); ++position)
      its_positions.push_back(position);
    lasts.push_back(std::ssize(ids) - 1);
  };
  for (const auto& [text, new_tokens] : texts) {
    add(*text, new_tokens);
    text->length += std::ssize(new_tokens);
    text->last_state = text->own_state;
  }
  const DecodedText padding{{cache.spare_row()}, cache.spare_state()};
  while (kernels == ops::Kernels::cuda && std::ssize(pieces) < padded_texts(std::ssize(texts)))
    add(padding, std::array{Token{0}});

  const bool reads_in_place = std::ranges::all_of(
      spec.attention_heads, [](const ops::Heads& heads) { return heads.width <= cuda::kWidestCachedHead; });
  has_fixed_shape = kernels == ops::Kernels::cuda && ids.size() == pieces.size() && reads_in_place &&
                    spec.delta_heads.fit_cuda_kernel();

  reserve_lists(cache, pieces, spec.convolution_taps, options.device());
  Upload lists(cache.lists);
  tokens = lists.add(ids);
  positions = lists.add(its_positions);
  last_tokens = lists.add(lasts);
  if (spec.is_recurrent)
    recurrence =
        std::make_unique<ops::CachedRecurrence>(kernels, std::move(segments), spec.convolution_taps, lists);
  attention = std::make_unique<ops::CachedAttention>(
      kernels == ops::Kernels::cuda && !reads_in_place ? ops::Kernels::plain : kernels, pieces, options,
      lists);
  lists.send();
}

}  // namespace prefopt
