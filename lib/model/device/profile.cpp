#include "model/device/profile.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "model/device/gpu.h"

namespace prefopt {
namespace {

/// This thread's profile. Ops are called from everywhere, so it is not passed as an argument.
thread_local Profile* active = nullptr;

}  // namespace

Profile::Profile(bool on_gpu) : on_gpu_(on_gpu) { active = this; }

Profile::~Profile() { active = nullptr; }

void Profile::wait_for_device() const {
  if (on_gpu_) gpu::try_synchronize();
}

Profile::OpenPhase Profile::switch_to(OpenPhase next) {
  wait_for_device();
  const double seconds = std::exchange(in_phase_, {}).seconds();
  if (!phase_.name.empty()) phases_[phase_.name].seconds += seconds;
  if (phase_.trains) training_seconds_ += seconds;
  return std::exchange(phase_, next);
}

Json Profile::summary() const {
  const auto sum = [](const auto& totals) {
    double seconds = 0;
    for (const auto& entry : totals) seconds += entry.second.seconds;
    return seconds;
  };
  const auto table = [&](const auto& totals) {
    std::vector<std::pair<std::string_view, Total>> rows(totals.begin(), totals.end());
    std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
    Json json = Json::object();
    for (const auto& [name, total] : rows) {
      Json& row =
          json[std::string(name)] = {{"seconds", total.seconds}, {"share", total.seconds / sum(totals)}};
      if (total.calls > 0) row["calls"] = total.calls;
      if (total.operations > 0) row["flops"] = total.operations / total.seconds;
    }
    return json;
  };
  auto ops = ops_;
  if (training_seconds_ > 0) ops["the rest"].seconds = training_seconds_ - sum(ops_);
  return {{"phases", table(phases_)}, {"ops", table(ops)}};
}

Phase::Phase(const char* name, Kind kind) {
  gpu::begin_range(name);
  if (active == nullptr) return;
  const Profile::OpenPhase& now = active->phase_;
  const bool stays_aside = !now.name.empty() && !now.trains && kind == Kind::training;
  if (!stays_aside) ++active->phases_[name].calls;
  outer_ = active->switch_to(stays_aside ? now : Profile::OpenPhase{name, kind == Kind::training});
}

Phase::~Phase() {
  if (active != nullptr) active->switch_to(outer_);
  gpu::end_range();
}

TimedOp::TimedOp(const char* name, double operations) {
  if (active == nullptr || !active->phase_.trains || active->in_op_) return;
  total_ = &active->ops_[name];
  active->in_op_ = true;
  active->wait_for_device();
  ++total_->calls;
  total_->operations += operations;
  stopwatch_ = {};
}

TimedOp::~TimedOp() {
  if (total_ == nullptr) return;
  active->wait_for_device();
  total_->seconds += stopwatch_.seconds();
  active->in_op_ = false;
}

std::string describe_profile(const Json& summary) {
  std::string text;
  for (const auto& [key, title] : {std::pair{"phases", "phase"}, {"ops", "op, in training"}}) {
    text += fmt::format("\n{:<22}{:>10}{:>8}{:>9}\n", title, "seconds", "share", "calls");
    for (const auto& [name, row] : summary.at(key).items()) {
      text += fmt::format("{:<22}{:>10.3f}{:>7.1f}%", name, row["seconds"].get<double>(),
                          100 * row["share"].get<double>());
      if (row.contains("calls")) text += fmt::format("{:>9}", row["calls"].get<int64_t>());
      if (row.contains("flops")) text += fmt::format("  at {:.0f} GFLOP/s", row["flops"].get<double>() / 1e9);
      text += '\n';
    }
  }
  return text;
}

}  // namespace prefopt
