#include "saved/serving.h"

#include "base/text/shell.h"
#include "base/text/unicode.h"
#include "model/families/families.h"
#include "saved/base_location.h"

namespace prefopt {
namespace {

/// The values that vLLM's `--max-lora-rank` takes, from its default on.
constexpr std::array<int64_t, 7> kServedRanks{16, 32, 64, 128, 256, 320, 512};

/// Indents a command as Markdown's code, which no text within it can end.
std::string as_code(const std::string& command) {
  return fmt::format("\n    {}\n", replace_all(printable(command), "\n", " "));
}

/// Says why vLLM cannot serve an adapter as it was trained. Empty if it can.
std::string why_merge(const AdapterSpec& adapter, const ModelFolder& base, const Tokenizer& tokenizer) {
  if (!adapter.copies.empty()) return "has its own embedding or head, which vLLM refuses";
  if (base.spec.quantization == Quantization::to_nf4)
    return "was trained on its base in NF4, and vLLM would add it to other weights";
  if (adapter.rank > kServedRanks.back()) return "has a higher rank than vLLM takes";
  const auto count = [&](std::string_view ending) {
    return std::ranges::count_if(
        adapter.modules, [&](const AdapterSpec::Module& module) { return module.name.ends_with(ending); });
  };
  if (count("experts.gate_up_proj") != count("experts.down_proj"))
    return "adapts only one of the experts' two projections, and vLLM needs both";
  if (adapter.adapts_experts() && base.spec.family->feed_forward == Family::FeedForward::mixtral_experts)
    return "adapts Mixtral's experts, which vLLM names otherwise and would silently leave as they are";
  // vLLM stops at the tokenizer's EOS, and at the tokens in the base's generation_config.json.
  const std::optional<Token> ending = tokenizer.end_of_turn();
  if (ending && ending != tokenizer.eos() && std::ranges::count(base.stop_tokens(), *ending) == 0)
    return "ends its answers in a token at which vLLM would not stop its base";
  return "";
}

}  // namespace

std::string serving_of_model(const ModelSpec& spec, const StoredType& type, bool has_mxfp4) {
  if (spec.head.has_reward_head()) return "";
  if (has_mxfp4 && type.scalar != at::kBFloat16)
    return "vLLM runs experts in MXFP4 only beside bf16, which may round much of the training away. So serve "
           "the adapter if you can, and otherwise run this in the model's folder:\n" +
           as_code("vllm serve . --dtype bfloat16");
  if (type.scalar != at::kFloat) return "Run this in the model's folder:\n" + as_code("vllm serve .");
  return "Run this in the model's folder. Without the flag, vLLM would round the weights to 16 bits.\n" +
         as_code("vllm serve . --dtype float32");
}

std::string serving_of_adapter(const AdapterSpec& adapter, const ModelFolder& base,
                               const Tokenizer& tokenizer) {
  if (base.spec.head.has_reward_head()) return "";
  if (const std::string cause = why_merge(adapter, base, tokenizer); !cause.empty()) {
    return fmt::format(
        "This adapter {}. So merge it, by running this in its folder. The merged model's card then gives its "
        "own command.\n{}",
        cause, as_code("prefopt export . ../merged --merge"));
  }
  const std::string commit = base.source.commit();
  std::string command =
      fmt::format("vllm serve {}{} --tokenizer . --enable-lora", shell_quote(published_name(base.source)),
                  commit.empty() ? "" : " --revision " + commit);
  if (adapter.rank > kServedRanks.front())
    command += fmt::format(" --max-lora-rank {}", *std::ranges::lower_bound(kServedRanks, adapter.rank));
  // Only some of vLLM's families take the experts' stacked factors by default. With these settings, all do.
  command +=
      adapter.adapts_experts()
          ? R"( --enable-mixed-moe-lora-format --lora-modules '{"name": "tuned", "path": ".", "is_3d_lora_weight": true}')"
          : " --lora-modules tuned=.";
  return fmt::format("Run this in the adapter's folder{}, and ask for the model `tuned`:\n{}",
                     commit.empty() ? ", with the base model's own path" : "", as_code(command));
}

}  // namespace prefopt
