#pragma once

#include "data/sampler.h"
#include "infer/scoring.h"
#include "train/run_state.h"
#include "weights/weight_files.h"

namespace prefopt {

/// Scores only what the steps after `state`, up to `last_step`, will use. Adds the time to `state`.
void score_run(Scorer scorer, StepSampler& sampler, int64_t last_step, RunState& state);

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
