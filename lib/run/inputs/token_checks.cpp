#include "run/inputs/token_checks.h"

#include <ATen/ops/cat.h>
#include <fmt/ranges.h>

#include <set>

#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "data/dataset/prompts.h"

namespace prefopt {
namespace {

/// Returns a mask of the matrix's rows that are nearly zero compared with the median row.
at::Tensor find_empty_rows(const at::Tensor& matrix) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& rows : matrix.split(std::max<int64_t>(kPieceElements / matrix.size(1), 1)))
    parts.push_back(rows.abs().amax(1).to(at::kFloat));
  const at::Tensor sizes = at::cat(parts).cpu();
  return sizes.le(sizes.median().mul(1e-4));
}

/// The tokens of the answers. A private run uses its held-out rows and the endings, so as to leak nothing.
std::set<Token> scored_tokens(const Inputs& inputs) {
  const Dataset& data = inputs.data;
  std::vector<bool> is_scored(inputs.model.spec.vocabulary);
  for (const Example& example : data.hides_data ? data.eval : data.train) {
    for (const Answer& answer : example.answers)
      std::ranges::for_each(answer, [&](Token id) { is_scored[id] = true; });
  }
  const Tokens endings = data.hides_data ? inputs.tokenizer.answer_endings() : Tokens();
  std::set<Token> tokens;
  for (Token id = 0; id < std::ssize(is_scored); ++id) {
    if (is_scored[id] || std::ranges::count(endings, id) > 0) tokens.insert(id);
  }
  return tokens;
}

}  // namespace

void check_endings(const DataConfig& stated, const Inputs& inputs, bool has_begun) {
  if (inputs.model.spec.head.has_reward_head()) return;
  const Tokenizer& tokenizer = inputs.tokenizer;
  const bool is_chat = prompt_form(stated, inputs.data, tokenizer) == PromptForm::chat;
  const std::optional<Token> ending = is_chat ? tokenizer.end_of_turn() : tokenizer.eos();
  if (is_chat && !ending && !has_begun) {
    throw InputError(
        "the model would never stop, since the chat template ends the assistant's turn with no special "
        "token; name a template in model.chat_template that ends it with {{{{ eos_token }}}}");
  }
  if (!ending || !inputs.adapter || std::ranges::count(inputs.model.stop_tokens(), *ending) > 0) return;
  warn(
      fmt::format("answers end in {}, at which the base model does not stop, and PEFT takes the stop tokens "
                  "from the base; pass eos_token_id={} when you generate with the adapter, or use the model "
                  "of `prefopt export --merge`, which has it",
                  excerpt(tokenizer.decode({&*ending, 1})), *ending));
}

void check_untrained_tokens(const Inputs& inputs, const LoadedModel& policy, bool has_begun) {
  const ModelSpec& spec = inputs.model.spec;
  if (!policy.adapter || spec.head.has_reward_head()) return;
  const bool trains_embedding = policy.adapter->spec.copy_of(spec.naming.embedding) != nullptr;
  const bool trains_head = policy.adapter->spec.copy_of(kHead) != nullptr;
  const at::Tensor unread = find_empty_rows(policy.base.weight(spec.naming.embedding).value);
  const at::Tensor unwritten = spec.tied ? unread : find_empty_rows(policy.base.weight(kHead).value);
  std::vector<std::string> names;
  const Tokens endings = inputs.tokenizer.answer_endings();
  bool cannot_stop = false;
  for (const Token id : scored_tokens(inputs)) {
    cannot_stop |= !trains_head && unwritten.data_ptr<bool>()[id] && std::ranges::count(endings, id) > 0;
    // The padding token's embedding is zero by design.
    if ((!trains_head && unwritten.data_ptr<bool>()[id]) ||
        (!trains_embedding && unread.data_ptr<bool>()[id] && id != spec.embedding.padding_token))
      names.push_back(fmt::format("\"{}\"", excerpt(inputs.tokenizer.decode({&id, 1}))));
  }
  if (names.empty()) return;
  constexpr size_t kMostShown = 5;
  const std::string cause = fmt::format(
      "the answers have tokens whose rows in the base model's embedding or head are zero ({}{}), and LoRA "
      "does not train those rows, so the model cannot learn them; set lora.modules_to_save=[embed_tokens, "
      "lm_head] or lora.rank=0, or start from a model that knows them, such as the instruct version",
      fmt::join(std::span(names).first(std::min(names.size(), kMostShown)), ", "),
      names.size() > kMostShown ? ", ..." : "");
  if (cannot_stop && !has_begun) throw InputError("the model would never stop: {}", cause);
  warn(cause);
}

}  // namespace prefopt
