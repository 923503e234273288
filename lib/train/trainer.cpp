// The training algorithm. docs/architecture.md walks through it.

#include "train/trainer.h"

#include <algorithm>

#include "model/device/profile.h"

namespace prefopt {

void Trainer::train(RunState& state, Hooks hooks) {
  // One micro-batch: forward, loss and backward. The gradients add up in place, and in a step's last backward
  // the ranks begin to reduce each layer's while the earlier layers are still at work.
  const auto forward_and_backward = [this](const StreamTensors& stream, bool finishes_gradient) {
    Decoder::Pass pass = decoder_.forward(stream);
    const at::Tensor predictions = pass.predictions();
    const auto [losses, d_predictions] = objective_.differentiate(predictions, stream);
    decoder_.backward(stream, std::move(pass), d_predictions, [&](size_t block) {
      if (finishes_gradient && !decoder_.is_sharded()) reducer_.block_done(block);
    });
    sums_.add(objective_.after_backward(losses, predictions, stream), stream.weights);
  };
  graphs_.capture([=](const StreamTensors& stream) { forward_and_backward(stream, false); });

  std::ranges::for_each(hooks, &Hook::on_start);
  const Policy policy{decoder_, collator(), group_, hooks};
  while (!state.has_stopped_early) {
    // 1. Pull a step. Every rank knows all of it, and the objective sees it whole before it is cut.
    const std::optional<Batch> examples = source_.next(policy, state);
    if (!examples) break;
    std::ranges::for_each(hooks, &Hook::before_step);
    const Step step = begin(state.step + 1, *examples);

    const auto accumulate = [&] {
      // 2. Cut this rank's share of the step into micro-batches.
      StepShare share = dp_sgd_ ? dp_sgd_->cut(step.trained, collator()) : cutter_.cut(step.trained);

      // 3. Run each forward and backward. DP-SGD clips each privacy unit's gradient, and noises their sum.
      for (const MicroBatch& batch : share.batches) {
        const StreamTensors stream = load(batch, step);
        if (!graphs_.replay(stream)) forward_and_backward(stream, batch.finishes_gradient);
        if (dp_sgd_) dp_sgd_->clip(batch);
      }
      if (dp_sgd_) dp_sgd_->add_noise(step.number);
      return share;
    };
    const auto reduce = [&] {
      // 4. Sum the gradients and metrics over the ranks. Under ZeRO-3, slower ranks still need our weights.
      decoder_.serve_other_ranks();
      reducer_.finish();
      group_.all_reduce(sums_.sums()).wait();
    };
    StepReport report = retry_before_failure(step, hooks, accumulate, reduce);

    // 5. Update the weights, unless the loss or the gradient is not finite.
    const double waited_seconds = group_.waited_seconds();
    if (const Phase phase("update"); report.skipped) {
      optimizer_.skip();
    } else {
      optimizer_.step(source_.learning_rate(step.number), report.gradient_norm);
      reducer_.all_gather_weights();
    }

    // 6. Log, checkpoint and evaluate.
    record(step, report, state, waited_seconds);
    for (Hook* hook : hooks) hook->on_step(report);
    stop_if_diverged(report, state);
  }
  std::ranges::for_each(hooks, &Hook::on_finish);
}

}  // namespace prefopt
