#pragma once

#include "data/text/tokenizer.h"
#include "saved/model_folder.h"

namespace prefopt {

/// Gives the model rows for the tokens that ChatML adds, or that the starting adapter was trained with.
/// Returns the `lora` section, which under ChatML also trains the embedding and the head.
LoraConfig make_room_for_tokens(const Config& config, ModelFolder& model,
                                const std::optional<AdapterFolder>& adapter, const Tokenizer& tokenizer);

}  // namespace prefopt
