#pragma once

#include "hub/model_source.h"
#include "privacy/lineage.h"

// What the folder of a model or an adapter tells of how its weights came about.
namespace prefopt {

/// Beside the files of transformers and PEFT, whose configs take no key of ours.
inline constexpr const char* kNotes = "prefopt.json";
inline constexpr int kNotesFormat = 2;

/// An adapter's base. Both are empty where that is unknown.
struct BaseIdentity {
  std::string digest;         ///< WeightFiles::digest()
  std::string fingerprint{};  ///< WeightFiles::fingerprint(), which format 1 has instead
};

/// `prefopt.json`.
struct Notes {
  /// Empty if the source has none.
  static Notes read(const ModelSource& source);
  [[nodiscard]] std::string text() const;

  BaseIdentity base;
  /// All runs behind the weights, but for the private run whose ledger lies beside them, which may be missing
  /// here. Format 1 does not have them.
  std::optional<Lineage> runs;
  bool needs_ledger = false;  ///< such a run is missing from them
};

/// The source's `privacy.json`, or null if it has none.
Json read_ledger(const ModelSource& source);

/// Every prefopt run behind a source's weights, as far as its files tell. Files of format 1 name no earlier
/// runs, so those are found through the config of the run's folder that the source lies in, if it does.
Lineage lineage_of(const ModelSource& source);
/// The same for work that promises no privacy itself. Files that cannot be read give a warning and one plain
/// run.
Lineage lineage_if_readable(const ModelSource& source);

}  // namespace prefopt
