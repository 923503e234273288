#pragma once

#include <optional>
#include <vector>

#include "config/config.h"
#include "data/counts.h"
#include "data/encoder.h"
#include "data/example.h"

namespace prefopt {

/// A run's examples, each side in file order.
struct Dataset {
  std::vector<Example> train;
  std::vector<Example> eval;
  Counts train_counts;                ///< includes the rows that `data.eval_fraction` moved to `eval`
  std::optional<Counts> eval_counts;  ///< of `data.eval`

  /// What was read, dropped, cut and held out, for people.
  [[nodiscard]] std::string describe(bool list_rows = false) const;
};

/// Reads, tokenises, truncates and splits. Every row is checked here, before any training.
Dataset load_dataset(const Config& config, const Encoder& encoder, int threads);

}  // namespace prefopt
