#pragma once

#include "report/findings/run_record.h"

namespace prefopt {

inline constexpr const char* kModelCard = "README.md";
inline constexpr size_t kMaxCardBytes = size_t{4} << 20;

/// The model card of a finished run's model or adapter: Markdown with the hub's front matter.
std::string model_card(const RunRecord& record);

/// A folder's card, if prefopt wrote it.
std::optional<std::string> read_own_card(const fs::path& folder);

/// An adapter's card, rewritten for the model that the adapter was merged into.
std::string card_after_merge(const std::string& card);
/// A card with `text` as its section on serving, in place of any other. Empty text gives no section.
std::string card_with_serving(std::string card, const std::string& text);
/// A card with one more warning below its results.
std::string card_with_warning(std::string card, const std::string& warning);
/// `card` with its privacy statement replaced by the one for `ledger`.
std::string card_with_privacy(std::string card, const Json& ledger);

}  // namespace prefopt
