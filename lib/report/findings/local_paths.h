#pragma once

#include "report/findings/run_record.h"

// A model card is published, so it tells nothing of the machine that it was written on.
namespace prefopt {

/// A path's last part, or its last two where the last is one that every run has.
std::string last_part_of(const std::string& name);
/// The last part of a local path. A hub id stays whole.
std::string published_path(const std::string& name);
/// A judge without its command's arguments, which may hold keys.
JudgeConfig without_secrets(JudgeConfig judge);

/// A run with each file and folder that it names cut to its last part, and without its judge's address.
RunRecord without_local_paths(RunRecord run);

/// A ledger with the names of its earlier runs cut likewise.
Json ledger_without_local_paths(Json ledger);

/// A message with each word that is a path cut to its last part.
std::string without_local_paths(const std::string& message);

}  // namespace prefopt
