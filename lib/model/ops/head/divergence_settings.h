#pragma once

#include <cstdint>

namespace prefopt::ops {

/// Which divergence is taken between a student's and a teacher's logits.
struct DivergenceSettings {
  /// The figures of each token: the divergence, KL(teacher, student), and 1 if both have the same best token.
  static constexpr int64_t kFigures = 3;

  float beta = 0;  ///< 0 is forward KL, 1 is reverse KL, and between them is the generalised JSD
  float cap = 0;   ///< the soft cap on the student's logits; 0 for none
  float teacher_cap = 0;
};

}  // namespace prefopt::ops
