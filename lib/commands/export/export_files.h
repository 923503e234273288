#pragma once

#include "saved/saved_model.h"

namespace prefopt {

/// The files that are exported with the weights: the tokenizer, the lineage, a private run's ledger, and a
/// model card that prefopt wrote.
struct ExportFiles {
  ExportFiles(const SavedModel& saved, bool merges);

  /// Warns the user, and adds the warning to the model card, whose results are from before the export.
  void warn_with_card(const std::string& message);
  void mark_as_needing_fp32();
  /// Puts the command that serves a whole model of that type in the model card.
  void state_serving(const ModelSpec& spec, const StoredType& type, bool has_mxfp4 = false);
  /// Warns if a whole model that prefopt trained is written in a narrower type than it is held in.
  void warn_of_rounding(const StoredType& held, const StoredType& written);

  SmallFiles files;
  Tokens endings;
  Lineage runs;

 private:
  /// Adds to the ledger and the model card any earlier runs that the ledger's own run did not know of.
  void update_ledger(const ModelSource& source);

  Notes notes_;
};

}  // namespace prefopt
