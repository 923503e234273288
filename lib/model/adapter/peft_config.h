#pragma once

#include "model/adapter/adapter.h"

namespace prefopt {

/// Whether an `adapter_config.json` makes a reward model of its base.
bool is_reward_adapter(const Json& config);

inline constexpr const char* kAdapterConfig = "adapter_config.json";

/// Returns the modules that PEFT would adapt, given the keys of AdapterSpec::selection.
std::vector<AdapterSpec::Module> select_modules(const Json& selection, const ModelSpec& model);

/// Reads an `adapter_config.json`. Refuses an unimplemented key that changes the maths.
AdapterSpec parse_peft_config(const Json& config, const ModelSpec& model);

/// Returns the contents of an `adapter_config.json`. `revision` may be empty.
Json peft_config(const AdapterSpec& adapter, const std::string& base_model, const std::string& revision);

}  // namespace prefopt
