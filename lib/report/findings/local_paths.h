#pragma once

#include "report/findings/run_record.h"

// A model card is published, so it must reveal nothing about the machine that wrote it.
namespace prefopt {

/// A path's last part. For a run's `model`, `adapter` or `best` folder, the run's name comes before it.
std::string last_part_of(const std::string& name);
/// The last part of a local path. A hub id stays whole.
std::string published_path(const std::string& name);
/// Removes the arguments of the judges' and the tools' commands, which may hold keys.
void remove_secrets(OnlineConfig& online);

/// Cuts each path that a run names to its last part, and hides the judge's address.
RunRecord without_local_paths(RunRecord run);

/// Cuts the paths that name a ledger's earlier runs to their last parts.
Json ledger_without_local_paths(Json ledger);

/// Cuts each path in a message to its last part.
std::string without_local_paths(const std::string& message);

}  // namespace prefopt
