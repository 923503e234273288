#include "train/objective/distillation.h"

namespace prefopt {

Losses distillation_loss(const TokenScores& scores) {
  const at::Tensor sums = scores.sum_figures(), tokens = scores.stream.counts.sum(1);
  return {sums.select(1, 0).mul(scores.stream.row_weights),
          {{.name = "kl", .values = sums.select(1, 1).detach(), .counts = tokens},
           {.name = "agreement", .values = sums.select(1, 2).detach(), .counts = tokens}}};
}

}  // namespace prefopt
