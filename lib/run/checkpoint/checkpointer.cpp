#include "run/checkpoint/checkpointer.h"

#include <algorithm>

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "model/device/profile.h"
#include "run/checkpoint/writer.h"
#include "run/summary.h"
#include "train/dist/agreement.h"

namespace prefopt {

Checkpointer::Checkpointer(const Config& config, RunFolder& folder, Group& group, const RunState& state,
                           const Reference& reference, Manifest manifest, Json data_summary,
                           double seconds_between)
    : output_(config.output),
      is_private_(config.privacy.is_enabled()),
      disclosure_(config.privacy),
      folder_(folder),
      group_(group),
      state_(state),
      reference_(reference),
      manifest_(std::move(manifest)),
      data_summary_(std::move(data_summary)),
      seconds_between_(seconds_between),
      saved_(progress()) {}

std::pair<int64_t, int64_t> Checkpointer::progress() const {
  // A private run stores no scores, which would show the rows and the secret draws.
  if (is_private_ || state_.step > 0) return {state_.step, 0};
  return {0, teacher_ != nullptr ? teacher_->count() : reference_.scored_count()};
}

void Checkpointer::poll_within(double seconds, const TrainedState* trained) {
  struct Vote {
    bool stops;
    bool is_due;
  };
  folder_.require_own();
  const std::vector<Vote> votes =
      group_.all_gather(Vote{stop_requested(), since_saved_.seconds() >= seconds});
  const bool stops = std::ranges::any_of(votes, &Vote::stops);
  if (stops || votes[0].is_due) save(trained);
  if (!stops) return;
  if (!has_saved_ && saved_ == std::pair<int64_t, int64_t>()) throw Stopped(std::string(kStoppedEarly));
  throw Stopped(fmt::format("stopped on request {}, with a checkpoint in {}; the same command{} resumes it",
                            state_.step > 0 ? fmt::format("after step {}", state_.step)
                            : folder_.config().is_online() || teacher_ != nullptr
                                ? "before the first step"
                                : "while scoring the reference",
                            folder_.checkpoints().path(state_.step).string(),
                            output_.overwrite ? ", without output.overwrite," : ""));
}

void Checkpointer::report() const {
  Summary known;
  known.data = data_summary_;
  known.samples = state_.samples;
  known.episodes = state_.episodes;
  known.logged_warnings = WarningLog::messages();
  known.skipped_steps = state_.skipped_steps;
  report_so_far(folder_, known);
}

Manifest Checkpointer::make_manifest() const {
  Manifest manifest = manifest_;
  manifest.state = state_;
  RunState::for_each_field(manifest.state, [&](const char* name, auto& value) {
    if (!disclosure_.allows_state(name)) value = {};
  });
  manifest.warnings = WarningLog::messages();
  if (!is_private_) manifest.references = reference_.file_name();
  return manifest;
}

void Checkpointer::save(const TrainedState* trained, bool even_at_start) {
  since_saved_ = {};
  if (progress() != saved_ || (even_at_start && !has_saved_ && state_.step == 0)) write(trained);
  const bool is_last =
      trained != nullptr && trained->source != nullptr && state_.step >= trained->source->last_step();
  if (teacher_ == nullptr || !teacher_->has_unsaved() || is_last) return;
  const Phase phase("checkpoint", Phase::Kind::aside);
  folder_.claim(0);
  folder_.require_own();
  teacher_->save();
  since_saved_ = {};
}

void Checkpointer::write(const TrainedState* trained) {
  const Phase phase("checkpoint", Phase::Kind::aside);
  const Waiting waiting("writing a checkpoint");
  folder_.claim(0);
  folder_.require_own();
  folder_.sync_metrics();
  gather_warnings(group_);  // Also keeps the other ranks waiting until the first has checked the folder.
  Manifest manifest = make_manifest();
  if (trained != nullptr) manifest.saved_type = trained->saved_type.in_option;
  CheckpointWriter writer(folder_.checkpoints(), group_, std::move(manifest));
  if (group_.leads() && !is_private_) writer.add_file(reference_.file_name(), reference_.serialize());
  if (state_.step > 0) {
    TORCH_CHECK(trained != nullptr, "a checkpoint after a step needs the weights");
    writer.add_weights(trained->parameters);
    if (group_.leads()) writer.add_carried(trained->inherited);
    writer.add_moments(trained->parameters, trained->optimizer.moments());
    for (const auto& [name, content] :
         group_.leads() ? with_ledger(trained->files, folder_.path()) : SmallFiles())
      writer.add_file(name, content);
    if (group_.leads() && trained->source != nullptr) {
      for (const auto& [name, content] : trained->source->files_after(state_.step))
        writer.add_file(name, content);
    }
  }
  folder_.require_own();
  writer.commit(output_.keep_checkpoints);
  notice(fmt::format("checkpoint: {} ({:.1f} s)", folder_.checkpoints().path(state_.step).string(),
                     since_saved_.seconds()));
  // The report reads all the metrics, so writing it at every checkpoint would take quadratic time.
  if (report_seconds_ < 0.02 || since_reported_.seconds() > 20 * report_seconds_) {
    since_reported_ = {};
    report();
    report_seconds_ = since_reported_.seconds();
  }
  saved_ = progress();
  has_saved_ = true;
  since_saved_ = {};
}

}  // namespace prefopt
