#pragma once

#include <functional>
#include <map>
#include <optional>

#include "data/sampler.h"
#include "model/decoder.h"
#include "objective/objective.h"
#include "train/gradient_source.h"

namespace prefopt {

/// Runs this rank's micro-batches of a step forward and backward: picks each one's shape and, when compiling,
/// its plan.
///
/// A plan is a shape's static input buffers and, on a GPU, a CUDA graph of the work on them. The CPU runs the
/// same work through the same buffers, without capture.
class StepRunner final : public GradientSource {
 public:
  /// A graph is never destroyed, so their number is bounded. Further shapes run without a plan.
  static constexpr size_t kMostPlans = 512;

  struct Settings {
    bool compile = false;
    uint64_t seed = 0;
    int rank = 0;
    bool pad_across_ranks = false;
  };

  StepRunner(const Collator& collator, const Decoder& decoder, const Objective& objective, Settings settings);

  /// Fits the ladder to the micro-batches of all ranks, and builds the plan of every shape that is known
  /// ahead. Among several ranks no plan is built later, when the others would be waiting in a collective.
  /// `sampler` must outlive the runner.
  void prepare(StepSampler& sampler, int64_t steps);
  /// The ladder and every plan's buffers, for the ranks to compare.
  [[nodiscard]] Json describe_plans() const;

  /// `layer_done` hears of the last backward, unless a plan runs that.
  RowCounts accumulate(BatchView step, int64_t number, const LayerDone& layer_done) override;
  [[nodiscard]] const at::Tensor& sums() const override { return tally_.sums(); }
  Json take_metrics(BatchView step) override { return tally_.take(std::ssize(step)); }
  [[nodiscard]] int64_t plan_count() const override { return std::ssize(plans_); }

 private:
  struct Plan {
    StreamTensors inputs;
    std::function<void()> run;
  };

  /// Micro-batches that take one shape: a rank's own, which may be empty, and with `pad_across_ranks` those
  /// that the ranks run meanwhile.
  using Peers = std::vector<BatchView>;

  /// Those that `rank` runs, in order. They are views of `shares`.
  [[nodiscard]] std::vector<Peers> micro_steps(const std::vector<Batch>& shares, int rank) const;
  /// Calls `visit` with those of every rank and step, up to a limit.
  void survey(const std::function<void(const Peers&)>& visit) const;
  /// Fits the length buckets to the micro-batches that the collator's present limits give.
  void fit_buckets();
  [[nodiscard]] std::vector<Shape> bare_shapes(const Peers& peers) const;
  [[nodiscard]] Shape shape_for(const Peers& peers) const;
  /// The most frequent shapes of the run, as many as there may be plans, smallest first.
  [[nodiscard]] std::vector<Shape> common_shapes() const;
  /// Null if the shape is to run without one.
  Plan* plan_for(const Shape& shape, int64_t columns);
  Plan& warm_up(const Shape& shape, int64_t columns);
  void capture(Plan& plan) const;
  void compute(const StreamTensors& stream, const LayerDone& layer_done = {});

  const Collator& collator_;
  const Decoder& decoder_;
  const Objective& objective_;
  Settings settings_;
  Tally tally_;
  StepSampler* sampler_ = nullptr;
  int64_t steps_ = 0;
  std::vector<Shape> ladder_;
  std::optional<BatchSize> bucketed_limits_;  ///< that the length buckets were fitted under
  std::map<Shape, Plan> plans_;
};

}  // namespace prefopt
