#pragma once

#include <span>

#include "config/config.h"
#include "data/episode.h"

namespace prefopt {

/// Sets each episode's advantage, as TRL's GRPOTrainer or RLOOTrainer does. A group without rewards, or with
/// equal ones, gets exactly 0. RLOO with a β needs the episodes' old and reference log-probs.
void set_advantages(const ObjectiveConfig& objective, std::span<EpisodeGroup> groups);

}  // namespace prefopt
