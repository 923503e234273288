#pragma once

#include "infer/generation.h"
#include "judge/judge.h"
#include "report/metrics_file.h"
#include "run/hooks/checkpoint_hook.h"
#include "run/online/round_sampler.h"
#include "train/trainer.h"

namespace prefopt {

/// Online training. Whenever the trainer has no step left, this samples answers from the model as it is, has
/// them judged, and makes them the next round. That model is the round's reference too, so no second one is
/// held.
class RoundsHook final : public Hook {
 public:
  /// The parts of the run that it works with.
  struct Parts {
    const Config& config;
    const Dataset& data;
    Judge& judge;
    RoundSampler& sampler;
    Trainer& trainer;
    RunState& state;
    MetricsFile& metrics;
    CheckpointHook& checkpoints;
    Hook& logging;
  };

  /// Gives the trainer the steps of the round that the run is in. `generator` decodes with its model.
  RoundsHook(const Parts& parts, Generator generator);

  void on_start() override;
  void on_step(const StepReport& report) override;

 private:
  [[nodiscard]] bool has_more_rounds() const {
    return std::ssize(run_.state.rounds) < run_.config.online.rounds;
  }
  void tell_trainer() const;
  void begin_rounds_until_one_has_steps();
  void sample(int64_t number, const RoundFile& file, Round& round) const;
  /// A collective. The first rank judges while the others wait.
  void judge(const RoundFile& file, Round& round) const;
  /// A collective. Scores the contests that `gather` returns on the first rank, and gives them to `keep`
  /// there, also if the judge fails or the run is asked to stop.
  void hold_contests(const RoundFile& file, const std::function<std::vector<Contest>()>& gather,
                     const std::function<void(std::vector<Contest>&)>& keep) const;
  /// A relative judge's scores always average a half. So its round's score is the win rate over the first
  /// round.
  [[nodiscard]] double score_of(int64_t number, const RoundFile& file, const Round& round) const;
  void record(int64_t number, const Round& round, double score) const;
  void score_reference() const;

  Parts run_;
  Generator generator_;
  Group& group_;
};

}  // namespace prefopt
