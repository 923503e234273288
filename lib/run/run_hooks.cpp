// The hooks that a run trains with, and their order.

#include "base/console/progress.h"
#include "report/run_files.h"
#include "run/announcement.h"
#include "run/hooks/best_hook.h"
#include "run/hooks/callback_hook.h"
#include "run/hooks/checkpoint_hook.h"
#include "run/hooks/evaluation_hook.h"
#include "run/hooks/logging_hook.h"
#include "run/hooks/sampling_hook.h"
#include "run/hooks/trial_hook.h"
#include "run/plan/capacity.h"
#include "run/run.h"
#include "run/summary.h"

namespace prefopt {

Summary Run::train_with_hooks(Trainer& trainer, const LoadedModel& policy) {
  SavingHook saving(config_, folder_, group_, inputs(), files(), policy);
  CheckpointHook checkpoints(config_.output.save_steps, checkpointer_,
                             {policy.trained(), trainer.optimizer(), saving.checkpoint_files(),
                              saving.widest_type(), saving.inherited(), source_.get()});
  // The folder is claimed this late so that a failure to capture the graphs leaves an earlier run intact.
  CallbackHook own(
      [&] {
        folder_.claim(saving.bytes_needed());
        group_.defer_stops();
        record_conversations();
        announce_start(trainer, saving, policy);
        if (rollouts_ != nullptr && group_.leads()) rollouts_->open_file(state_);
      },
      [&] {
        if (rollouts_ != nullptr) rollouts_->record(state_);
      },
      [&] {
        if (privacy_ && state_.has_stopped_early) privacy_->spend_remaining_steps();
      });

  const auto poll = [&] { checkpoints.on_pause(); };
  LoggingHook logging(metrics_, config_.output.log_steps, trainer, state_, policy);
  const auto evaluate = [&] {
    return rollouts_ != nullptr ? rollouts_->evaluate({trainer.decoder(), trainer.collator(), group_,
                                                       std::to_array<Hook*>({&checkpoints})},
                                                      state_)
                                : score_held_out(trainer, reference_, inputs().data, poll);
  };
  EvaluationHook evaluation(metrics_, config_.output.eval_steps, *source_, state_,
                            inputs().data.held_out_rows() > 0 ? evaluate : std::function<Metrics()>());
  BestHook best(config_, folder_, trainer, state_, saving, checkpoints);
  SamplingHook sampling(config_.output, inputs(),
                        inputs().generator(trainer.decoder(), settings_.memory.decoding_bytes()), group_,
                        state_, poll, trial_ != nullptr ? &trial_->shared : nullptr);
  TrialHook rungs(trial_, *source_, state_, checkpoints, evaluate);
  CallbackHook tracking([&] {
    if (tracker_ != nullptr) tracker_->start();
  });
  // Saving comes before evaluation, so that a slow evaluation does not delay the saved model.
  trainer.train(state_, std::to_array<Hook*>({&own, &logging, &tracking, &checkpoints, &saving, &evaluation,
                                              &best, &sampling, &reference_, &rungs}));

  Summary summary = make_summary(inputs(), settings_, trainer, policy, state_, folder_.result_path());
  summary.startup_seconds = logging.startup_seconds();
  summary.peak_memory_bytes = std::ranges::max(group_.all_gather(backend_.peak_bytes()));
  summary.peak_flops = logging.peak_flops();
  summary.dtype = parse_choice<Dtype>(saving.saved_type().in_option);
  summary.best = best.describe();
  return summary;
}

void Run::record_conversations() const {
  if (!group_.leads() || config_.privacy.is_enabled()) return;
  Conversations all = inputs().data.trained_conversations();
  all.add(inputs().earlier_conversations);
  write_file_atomically(folder_.path() / run_files::kConversations, all.bytes(), Readers::owner);
}

void Run::announce_start(const Trainer& trainer, const SavingHook& saving, const LoadedModel& policy) {
  announce(config_, inputs(), settings_, trainer);
  if (privacy_) privacy_->announce();
  if (resumed_) {
    notice(fmt::format(
        "resuming from {}{}", resumed_->path.string(),
        resumed_->manifest.choices.ranks == group_.size() ? "" : ", which another count of ranks wrote"));
  }
  folder_.warn_of_space(saving.bytes_needed(),
                        checkpoint_bytes(config_.training, policy.trained().layout().parameter_count()));
  if (config_.training.optimizer != OptimizerKind::sgd) saving.warn_of_rounding(source_->schedule());
}

}  // namespace prefopt
