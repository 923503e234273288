#pragma once

#include <string>

#include "base/json/json.h"
#include "data/text/token.h"

namespace prefopt {

/// An answer that a model wrote.
struct Generation {
  Tokens tokens;       ///< the tokens, including any final stop token
  std::string text{};  ///< the last turn as valid UTF-8, without the stop token
  bool has_stopped = false;
  /// Each token's log-prob, after any temperature and before top-p. They are not stored.
  std::vector<float> log_probs{};
  /// 0 for each token of a reply between two turns, and 1 for the others. Empty if there was one turn.
  std::vector<float> weights{};

  /// The text for people, with a mark if it was cut off.
  [[nodiscard]] std::string marked_text() const { return text + (has_stopped ? "" : " […]"); }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Generation, tokens, text, has_stopped)
};

}  // namespace prefopt
