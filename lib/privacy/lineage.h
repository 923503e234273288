#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "privacy/mechanism.h"

namespace prefopt {

/// A prefopt run that some weights owe something to.
struct Ancestor {
  /// The model's folder or hub id, as a later run's config gave it. Empty in that folder's own files.
  std::string name;
  /// The next three are empty for a run that was not private. The id is the same in every copy of its ledger.
  std::string id{};
  std::string unit{};
  std::vector<Spending> history{};

  [[nodiscard]] bool is_private() const { return !id.empty(); }
  [[nodiscard]] int64_t steps() const;
};

/// The runs behind some weights, each once, oldest first.
class Lineage {
 public:
  Lineage() = default;
  /// From json(). Null is empty.
  explicit Lineage(const Json& stored);

  /// Of two states of one run, the later stands.
  void add(const Ancestor& run);
  /// Gives `name` to those of the other's runs that have none.
  void add(const Lineage& other, const std::string& name = "");
  void remove(const std::string& id);

  [[nodiscard]] const std::vector<Ancestor>& runs() const { return runs_; }
  /// The steps of all the private runs. Nothing if one of them protects another unit, since no ε then covers
  /// them all.
  [[nodiscard]] std::optional<std::vector<Spending>> history_for(const std::string& unit) const;
  [[nodiscard]] Json json() const;

 private:
  std::vector<Ancestor> runs_;
};

Json history_json(const std::vector<Spending>& history);
/// Refuses values that no run can have written.
std::vector<Spending> parse_history(const Json& stored);

}  // namespace prefopt
