#include "run/inputs/new_tokens.h"

#include <algorithm>

namespace prefopt {

LoraConfig make_room_for_tokens(const Config& config, ModelFolder& model,
                                const std::optional<AdapterFolder>& adapter, const Tokenizer& tokenizer) {
  LoraConfig lora = config.lora;
  if (adapter) model.grow_vocabulary(adapter->base.vocabulary, config.data.max_length);
  if (!is_chatml(config.model.chat_template)) return lora;
  const Tokens& added = tokenizer.new_tokens();
  if (adapter && !added.empty())
    throw InputError(
        "model.adapter was trained without ChatML's tokens, and cannot learn them; merge it with `prefopt "
        "export --merge`, and name the result in model.path");
  for (const Token id : added) {
    model.grow_vocabulary(id + 1, config.data.max_length);
    // The end of a turn starts as the EOS, so the model can stop from the first step on.
    const auto like = tokenizer.end_of_turn() == id ? tokenizer.eos() : std::nullopt;
    model.new_tokens.rows.push_back({id, like});
  }
  if (lora.rank == 0 || (adapter && member(adapter->config, "modules_to_save").empty())) return lora;
  lora.modules_to_save.emplace_back("embed_tokens");
  if (!model.spec.head.has_reward_head()) lora.modules_to_save.emplace_back("lm_head");
  return lora;
}

}  // namespace prefopt
