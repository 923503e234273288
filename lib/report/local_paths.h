#pragma once

#include "report/run_record.h"

// A model card is published, so it tells nothing of the machine that it was written on.
namespace prefopt {

/// A run with each file and folder that it names cut to its last part, and without its judge's address.
RunRecord without_local_paths(RunRecord run);

/// A ledger with the names of its earlier runs cut likewise.
Json ledger_without_local_paths(Json ledger);

/// A message with each word that is a path cut to its last part.
std::string without_local_paths(const std::string& message);

}  // namespace prefopt
