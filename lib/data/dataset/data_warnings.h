#pragma once

#include "data/encode/source_encoder.h"
#include "data/rows/column_advice.h"

// Warnings and errors about the rows, which come before any training.
namespace prefopt {

/// Describes the unused columns that look like one of `hints`, with advice. Empty if there are none.
std::string find_unused_columns(const ColumnFindings& findings, const RowOptions& options,
                                const std::set<Hint>& hints, const ColumnSettings& spelling = {});

/// Refuses a source whose feedback or prompt columns these settings would ignore or misread.
void refuse_unapplied_feedback(const std::string& source, const EncodingSettings& settings,
                               const Counts& counts, const std::set<Hint>& hints);

/// Warns of skipped rows, and of rows that will not be read as meant.
void warn_of_rows(const std::string& source, const EncodingSettings& settings, const EncodingReport& report);
/// Warns if one kind of thumb outweighs the other.
void warn_of_imbalance(const ObjectiveConfig& objective, std::span<const Example> thumbs);

/// Gives advice on the most common cause of dropped rows.
std::string advise_on_drops(const Counts& counts);

/// Refuses a name in `data.columns`, or a `data.winner`, that none of the training rows has a use for.
void refuse_unused_roles(const DataConfig& data, const ObjectiveConfig& objective, const Counts& counts);

}  // namespace prefopt
