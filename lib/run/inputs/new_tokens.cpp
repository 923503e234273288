#include "run/inputs/new_tokens.h"

namespace prefopt {

LoraConfig with_token_rows(const Config& config, ModelFolder& model,
                           const std::optional<AdapterFolder>& adapter) {
  LoraConfig lora = config.lora;
  if (adapter) model.grow_vocabulary(adapter->base.vocabulary, config.data.max_length);
  if (!is_chatml(config.model.chat_template) || lora.rank == 0 ||
      (adapter && member(adapter->config, "modules_to_save").empty()))
    return lora;
  lora.modules_to_save.emplace_back("embed_tokens");
  if (!model.spec.head.has_reward_head()) lora.modules_to_save.emplace_back("lm_head");
  return lora;
}

Tokenizer add_new_tokens(Tokenizer tokenizer, const Config& config, ModelFolder& model) {
  if (config.model.adapter && !tokenizer.new_tokens().empty())
    throw InputError(
        "model.adapter was trained without ChatML's tokens, and cannot learn them; merge it with `prefopt "
        "export --merge`, and name the result in model.path");
  for (const Token id : tokenizer.new_tokens()) {
    model.grow_vocabulary(id + 1, config.data.max_length);
    // The end of a turn starts as the EOS, so the model can stop from the first step on.
    model.new_tokens.rows.push_back({id, tokenizer.end_of_turn() == id ? tokenizer.eos() : std::nullopt});
  }
  return tokenizer;
}

}  // namespace prefopt
