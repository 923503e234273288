#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/console/stop.h"
#include "base/json/json.h"
#include "config/config.h"
#include "data/generation.h"
#include "model/params/parameters.h"

namespace prefopt {

/// The work on the starting model that the runs of one process share.
struct SharedStart {
  /// Forgets everything, unless that config starts from the same model.
  void use_for(const Config& config);

  std::string key;                 ///< the settings that define the starting model
  std::optional<Parameters> base;  ///< the frozen weights under an adapter
  std::string digest;
  /// The starting model's greedy answers, by a digest of their prompts.
  std::map<std::string, std::vector<std::vector<Generation>>> answers;
};

/// The part that a run plays in a sweep.
struct Trial {
  /// A run is compared with the others at this many rungs: after a quarter of its steps, and after half.
  static constexpr int kRungs = 2;

  SharedStart& shared;
  int workers = 1;  ///< the sweep's workers that are known to share this machine
  /// Takes the held-out metrics at a rung, which counts from 0, and says whether the run goes on now. Every
  /// rank calls it. It is empty if no run is stopped early.
  std::function<bool(int rung, const Json& metrics)> goes_on{};
};

/// Thrown when a trial does not go on. The run then has a checkpoint, and resumes like any other.
class Paused : public Stopped {
 public:
  Paused() : Stopped("the sweep has paused this run") {}
};

}  // namespace prefopt
