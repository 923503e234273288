#pragma once

#include "data/encode/source_encoder.h"

// What a user should hear about the rows before any training.
namespace prefopt {

/// What is wrong with the unused columns that look like one of `hints`, and how to use or ignore them. Empty
/// if there are none.
std::string find_unused_columns(const ColumnFindings& findings, const RowOptions& options,
                                const std::set<Hint>& hints);

/// Refuses a source with feedback, or a part of the prompt, that these settings would not apply as it was
/// meant.
void refuse_unapplied_feedback(const std::string& source, const EncodingSettings& settings,
                               const Counts& counts, const std::set<Hint>& hints);

/// Warns of skipped rows, and of rows that will not be read as meant.
void warn_of_rows(const std::string& source, const EncodingSettings& settings, const EncodingReport& report);
/// Warns if one kind of thumb outweighs the other.
void warn_of_imbalance(const ObjectiveConfig& objective, std::span<const Example> thumbs);

/// What to do about the commonest cause for which rows were dropped.
std::string advise_on_drops(const Counts& counts);

/// Refuses a name in `data.columns`, or a `data.winner`, that none of the training rows has a use for.
void refuse_idle_columns(const Config& config, const Counts& counts, bool hides_data);

}  // namespace prefopt
