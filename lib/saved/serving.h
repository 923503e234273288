// The section of a model card that gives the command for serving that very model in vLLM.

#pragma once

#include "saved/model_folder.h"

namespace prefopt {

/// The text for a whole model that is saved in `type`. Empty for a reward model.
std::string serving_of_model(const ModelSpec& spec, const StoredType& type, bool has_mxfp4 = false);
/// The text for an adapter with its own tokenizer. Empty for a reward model.
std::string serving_of_adapter(const AdapterSpec& adapter, const ModelFolder& base,
                               const Tokenizer& tokenizer);

}  // namespace prefopt
