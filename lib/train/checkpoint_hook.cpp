#include "train/checkpoint_hook.h"

#include <algorithm>

#include "base/progress.h"
#include "base/stop.h"
#include "device/profile.h"
#include "dist/agreement.h"
#include "train/checkpoint/references.h"
#include "train/checkpoint/writer.h"

namespace prefopt {

CheckpointHook::CheckpointHook(const Config& config, RunFolder& folder, Group& group, const RunState& state,
                               const Dataset& data, Manifest manifest, double seconds_between)
    : output_(config.output),
      is_private_(config.privacy.is_enabled()),
      folder_(folder),
      group_(group),
      state_(state),
      data_(data),
      manifest_(std::move(manifest)),
      seconds_between_(seconds_between),
      saved_(progress()) {}

void CheckpointHook::attach(const Parameters& parameters, const Optimizer& optimizer, SmallFiles files,
                            const StoredType& saved_type) {
  parameters_ = &parameters;
  optimizer_ = &optimizer;
  files_ = std::move(files);
  manifest_.saved_type = saved_type.in_option;
}

int64_t CheckpointHook::bytes_needed() const {
  return parameters_->layout().parameter_count() * (1 + std::ssize(optimizer_->moments())) *
         int64_t{sizeof(float)};
}

std::pair<int64_t, int64_t> CheckpointHook::progress() const {
  // A private run stores no scores, which would show the rows and the secret draws.
  return {state_.step, is_private_ || state_.step > 0 ? 0 : count_scored(data_)};
}

void CheckpointHook::on_step(const StepReport& report) {
  if (report.is_hopeless) return;
  // Saving the model and the last evaluation can still fail, and a private run could never take its steps
  // again.
  if ((output_.save_steps && report.step % *output_.save_steps == 0) || (report.is_last && is_private_))
    save();
  report.is_last ? poll_before_break() : poll();
}

void CheckpointHook::poll_within(double seconds) {
  folder_.require_own();
  const std::vector<Json> votes = group_.gather({stop_requested(), since_saved_.seconds() >= seconds});
  const bool stops = std::ranges::any_of(votes, [](const Json& vote) { return vote[0] == true; });
  if (stops || votes[0][1] == true) save();
  if (!stops) return;
  if (saved_ == std::pair<int64_t, int64_t>()) throw Stopped(std::string(kStoppedEarly));
  throw Stopped(
      fmt::format("stopped on request {}, with a checkpoint in {}; the same command{} resumes it",
                  state_.step > 0 ? fmt::format("after step {}", state_.step) : "while scoring the reference",
                  folder_.checkpoints().path(state_.step).string(),
                  output_.overwrite ? ", without output.overwrite," : ""));
}

void CheckpointHook::report() const {
  Json known{
      {"data", data_.summary()}, {"samples", state_.samples}, {"logged_warnings", WarningLog::messages()}};
  if (!is_private_) known["skipped_steps"] = state_.skipped_steps;
  folder_.report_so_far(known);
}

void CheckpointHook::save() {
  since_saved_ = {};
  const auto now = progress();
  if (now == saved_) return;
  const Phase phase("checkpoint", Phase::Kind::aside);
  const Waiting waiting("writing a checkpoint");
  folder_.claim(0);
  folder_.require_own();
  folder_.sync_metrics();
  gather_warnings(group_);  // No rank writes before the first has found the folder its own.
  Manifest manifest = manifest_;
  manifest.state = state_;
  manifest.warnings = WarningLog::messages();
  if (!is_private_) manifest.references = fmt::format("reference/scores-{}.safetensors", count_scored(data_));
  const std::string references = manifest.references;
  CheckpointWriter writer(folder_.checkpoints(), group_, std::move(manifest));
  if (group_.leads() && !is_private_) writer.add_file(references, serialize_references(data_));
  if (state_.step > 0) {
    writer.add_weights(*parameters_);
    writer.add_moments(*parameters_, optimizer_->moments());
    for (const auto& [name, content] : group_.leads() ? with_ledger(files_, folder_.path()) : SmallFiles())
      writer.add_file(name, content);
  }
  folder_.require_own();
  writer.commit(output_.keep_checkpoints);
  notice(fmt::format("checkpoint: {} ({:.1f} s)", folder_.checkpoints().path(state_.step).string(),
                     since_saved_.seconds()));
  // The report reads all the metrics, which at every checkpoint of a long run would take quadratic time.
  if (report_seconds_ < 0.02 || since_reported_.seconds() > 20 * report_seconds_) {
    since_reported_ = {};
    report();
    report_seconds_ = since_reported_.seconds();
  }
  saved_ = now;
  since_saved_ = {};
}

}  // namespace prefopt
