#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json/json.h"
#include "train/privacy/mechanism.h"

namespace prefopt {

/// A prefopt run that contributed to some weights.
struct Ancestor {
  /// The model's hub id, or the last part of its folder. Empty in that folder's own files.
  std::string name;
  /// The ledger's id, the same in every copy. A run that was not private has no id, unit or history.
  std::string id{};
  std::string unit{};
  std::vector<GaussianSteps> history{};

  [[nodiscard]] bool is_private() const { return !id.empty(); }
};

/// The runs behind some weights, each once, oldest first.
class Lineage {
 public:
  Lineage() = default;
  /// Parses what json() wrote. Null gives an empty lineage.
  explicit Lineage(const Json& stored);

  /// Adds a run. If the run is already known, the history with more steps is kept.
  void add(Ancestor run);
  /// Adds the runs of `other`, and gives `name` to those that have none.
  void add(const Lineage& other, const std::string& name = "");
  void remove(const std::string& id);

  [[nodiscard]] const std::vector<Ancestor>& runs() const { return runs_; }
  /// The runs that have a name, which are all but the one whose own folder was read.
  [[nodiscard]] Lineage earlier() const;
  /// The steps of all the private runs. Nothing if a run protects another unit or was not private, since no ε
  /// then covers them all.
  [[nodiscard]] std::optional<std::vector<GaussianSteps>> history_for(const std::string& unit) const;
  [[nodiscard]] Json json() const;

 private:
  std::vector<Ancestor> runs_;
};

int64_t total_steps(const std::vector<GaussianSteps>& history);

Json history_json(const std::vector<GaussianSteps>& history);
/// Parses what history_json() wrote. Refuses values that no run can have written.
std::vector<GaussianSteps> parse_history(const Json& stored);

}  // namespace prefopt
