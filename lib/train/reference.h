#pragma once

#include "data/sampler.h"
#include "infer/scoring.h"
#include "train/run_state.h"
#include "weights/weight_files.h"

namespace prefopt {

/// Scores only what a run of so many steps will use, dealt and cut as its first epoch will be, so that the
/// first step's rewards are zero. Adds the time to `state`.
void score_run(Scorer scorer, Sampler& sampler, int64_t steps, RunState& state);

/// `model.reference`, loaded.
class OtherReference {
 public:
  OtherReference(const ModelSpec& spec, const WeightFiles& files, const ops::Backend& backend,
                 int64_t memory_bytes);

  [[nodiscard]] const Decoder& decoder() const { return decoder_; }

 private:
  Parameters parameters_;
  Decoder decoder_;
};

}  // namespace prefopt
