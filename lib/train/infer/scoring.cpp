#include "train/infer/scoring.h"

#include <unordered_map>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "data/batch/sampler.h"
#include "model/device/memory.h"
#include "model/token_scores.h"

namespace prefopt {
namespace {

using ScoresByExample = std::unordered_map<const Example*, ExampleScores>;

void remember(ScoresByExample& known, BatchView examples, std::vector<ExampleScores> scores) {
  for (size_t index = 0; const Example* example : examples) known[example] = std::move(scores.at(index++));
}

std::vector<ExampleScores> in_order_of(BatchView examples, const ScoresByExample& known) {
  std::vector<ExampleScores> scores;
  for (const Example* example : examples) scores.push_back(known.at(example));
  return scores;
}

}  // namespace

std::vector<Batch> Scorer::batches_of(BatchView examples) const {
  // A batch is large enough to keep every rank busy, and to give long streams even if steps are small.
  const int64_t size = std::max(collator_.limits.effective, 8 * int64_t{group_.size()});
  return cut_into_batches(collator_.arrange(examples), round_up(size, group_.size()));
}

void Scorer::score_micro_batch(BatchView batch, Unit unit, std::vector<at::Tensor>& tables) {
  size_t most = batch.size();
  const auto score_the_rest = [&] {
    while (!batch.empty()) {
      const BatchView piece = batch.first(std::min(most, batch.size()));
      const StreamTensors stream = unpadded_tensors(collator_, piece, decoder_.device());
      const TokenScores scores(decoder_.predict(stream), stream);
      tables.push_back(unit == Unit::text      ? scores.sums()
                       : unit == Unit::figures ? scores.sum_figures()
                                               : scores.values);
      batch = batch.subspan(piece.size());
    }
  };
  const auto halve = [&] {
    most = std::min(most, batch.size()) / 2;
    if (most == 0) return false;
    warn("scoring ran out of memory, and goes on in smaller pieces");
    ++splits_;
    return true;
  };
  if (!shrink_to_fit([&] { return fits_in_memory(score_the_rest); }, halve)) throw std::bad_alloc();
}

std::vector<ExampleScores> Scorer::score_share(BatchView share, Unit unit) {
  // All micro-batches are queued before the host waits for the first.
  std::vector<at::Tensor> tables;
  for (const BatchView batch : collator_.cut(share)) score_micro_batch(batch, unit, tables);
  decoder_.serve_other_ranks();
  std::vector<ExampleScores> scores;
  for (const at::Tensor& table : tables) {
    const at::Tensor on_host = table.cpu();
    for (std::span<const double> left(on_host.data_ptr<double>(), on_host.numel()); !left.empty();) {
      const std::vector<Answer>& answers = share[scores.size()]->answers;
      const int64_t count = unit == Unit::text      ? 1 + std::ssize(answers)
                            : unit == Unit::figures ? table.size(1)
                                                    : scored_tokens(answers);
      scores.emplace_back(left.begin(), left.begin() + count);
      left = left.subspan(unit == Unit::text ? table.size(1) : count);
    }
  }
  return scores;
}

std::vector<ExampleScores> Scorer::score_batch(BatchView batch, Unit unit) {
  const std::vector<Batch> shares = collator_.balance(batch);
  ScoresByExample known;
  for (size_t rank = 0; auto& scores : group_.all_gather(score_share(shares[group_.rank()], unit)))
    remember(known, shares[rank++], std::move(scores));
  return in_order_of(batch, known);
}

std::vector<ExampleScores> Scorer::score_all(BatchView examples, Unit unit) {
  Progress progress("evaluating", std::ssize(examples));
  ScoresByExample known;
  for (const Batch& batch : batches_of(examples)) {
    if (!known.empty()) pause();
    remember(known, batch, score_batch(batch, unit));
    progress.advance_to(std::ssize(known));
  }
  return in_order_of(examples, known);
}

}  // namespace prefopt
