#pragma once

#include <span>

#include "report/findings/facts.h"

namespace prefopt {

/// Several runs in order, by a held-out metric that compares across their settings.
class Ranking {
 public:
  /// The state of a run, in the order in which they are listed.
  enum class Status : uint8_t { finished, unfinished, lost, collapsed, failed };

  struct Entry {
    const RunRecord* run;
    Status status;
    double value;  ///< NaN if the runs cannot be compared, or this one has no held-out results
  };

  /// The runs must outlive the ranking.
  explicit Ranking(std::span<const RunRecord> runs);

  /// The runs, the best first.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// The metric and its label. Both are empty if the runs cannot be compared.
  [[nodiscard]] const std::string& metric() const { return metric_; }
  [[nodiscard]] std::string label() const;
  /// The config keys in which the runs differ.
  [[nodiscard]] const std::vector<std::string>& varied_keys() const { return varied_keys_; }
  /// A run's value with any interval, or a dash.
  [[nodiscard]] std::string figure(const Entry& entry) const;
  /// A table with a row for each run, after a row of headings.
  [[nodiscard]] Table table() const;
  /// Names the best run, and the runs that are not clearly worse.
  [[nodiscard]] std::string describe_best() const;

 private:
  /// Whether `own` is clearly worse than another run's `evaluation`: by the metric, or if it is no better by
  /// that, by the preference accuracy.
  [[nodiscard]] bool is_beaten(const Json& own, const RunRecord& run, const Json& evaluation) const;
  /// Whether another run clearly beat this one at its last rung, and still does.
  [[nodiscard]] bool has_lost(const RunRecord& run) const;
  void choose_metric(std::span<const RunRecord* const> evaluated);
  /// Advice on a best value that lies at the edge of those that were tried.
  [[nodiscard]] std::string advise_on_edges() const;

  std::vector<Entry> entries_;
  std::vector<std::string> varied_keys_;
  std::string metric_;
  std::string obstacle_;  ///< why the runs cannot be compared
};

constexpr auto words_of(Ranking::Status /*any*/) {
  return std::array{"finished", "unfinished", "stopped", "collapsed", "failed"};
}

/// A warning that one or more runs have, apart from its figures and its advice.
struct SharedWarning {
  std::string text;  ///< as the best of those runs has it
  std::vector<std::string> runs;
};
std::vector<SharedWarning> find_shared_warnings(const Ranking& ranking);

}  // namespace prefopt
