#pragma once

#include <string>
#include <vector>

#include "report/summary.h"

// A privacy ledger in words, for a reader who need not know differential privacy.
namespace prefopt {

/// The guarantee, as in "ε = 8 at δ = 1e-05 for each row", with the total where earlier runs add to it.
std::string describe_epsilon(const Json& ledger);

/// Paragraphs on the unit, what ε promises, the earlier runs, and what the promise assumes.
std::vector<std::string> privacy_statement(const Json& ledger);

/// A sentence with the statement's date, prefopt's version and the weights' digests. Empty if unknown.
std::string describe_signature(const Summary& summary);

/// The privacy unit in words: "each row" or "all rows with one user_id".
std::string describe_unit(const std::string& unit);

}  // namespace prefopt
