#pragma once

#include "report/metrics/statistics.h"
#include "run/held_out_evaluator.h"

namespace prefopt {

/// Measures how much of a run's gain on its held-out rows an exported file keeps. The gain is the fall of the
/// loss from the starting model to the trained one, or the rise of the reward under GRPO and RLOO.
class GainMeter {
 public:
  /// The most held-out rows that are used. Those of a larger set are taken at even intervals.
  static constexpr int64_t kMostRows = 512;

  struct Kept {
    /// Such as "97% (95% interval: 94 to 99)".
    [[nodiscard]] std::string share_as_text() const;
    /// How far from 1 the share may be. A share above 1 is no better than one below: rounding also moves the
    /// loss by itself, as when it makes long rejected answers less likely.
    [[nodiscard]] double largest_error() const { return std::max(1 - interval.low, interval.high - 1); }

    Metrics metrics;
    double share;
    Interval interval;  ///< the 95% interval of `share`, by prompt
  };
  /// The relative mean square of each projection's inputs, by the name of its weight, as [matrices, inputs].
  using Importance = std::map<std::string, at::Tensor>;

  /// Returns null unless the model lies in a run that has held-out rows. Evaluates the starting model and the
  /// trained one, and throws an InputError if that cannot be done.
  static std::unique_ptr<GainMeter> open(const SavedModel& saved, bool keeps_mxfp4);
  GainMeter(const SavedModel& saved, const fs::path& run, Config config, bool keeps_mxfp4);

  /// Whether the gain's 95% interval lies above zero. A share of any other gain means nothing.
  [[nodiscard]] bool is_gain_clear() const { return is_gain_clear_; }
  [[nodiscard]] Kept measure(const fs::path& file) const;
  /// The lines that compare a file with the starting model and the trained one.
  [[nodiscard]] std::string describe(const Kept& kept) const;
  /// Runs the trained model on some of its training rows. Empty for a private run, whose rows must not reach
  /// the file, and where those rows are gone or have no answers.
  [[nodiscard]] Importance importance() const;

 private:
  /// Each held-out prompt's gain from the starting model to another.
  [[nodiscard]] std::vector<double> gains_of(const Evaluation& other) const;

  const SavedModel& saved_;
  Config run_config_;
  Config config_;
  ops::Backend backend_;
  Inputs inputs_;
  std::unique_ptr<HeldOutEvaluator> evaluator_;
  Evaluation start_;
  Evaluation trained_;
  bool is_gain_clear_ = false;
};

}  // namespace prefopt
