#pragma once

#include "data/text/tokenizer.h"
#include "saved/model_folder.h"

namespace prefopt {

/// Gives the model rows for the tokens that its starting adapter was trained with. Returns the `lora`
/// section, which under ChatML also trains the embedding and the head.
LoraConfig with_token_rows(const Config& config, ModelFolder& model,
                           const std::optional<AdapterFolder>& adapter);

/// Gives the model rows for the tokens that ChatML has added to `tokenizer`, and returns that.
Tokenizer add_new_tokens(Tokenizer tokenizer, const Config& config, ModelFolder& model);

}  // namespace prefopt
