// The serving command in a model card. tests/parity/test_vllm.py gives these commands to vLLM.

#include "support/job.h"

namespace prefopt::test {
namespace {

TEST_CASE("a card's command has the rank, the type or the merge that its model needs") {
  const auto [settings, folder, command] = GENERATE(table<Strings, std::string, std::string>({
      {{}, "model", "vllm serve . --dtype float32\n"},
      {{"lora.rank=16"}, "adapter", " --enable-lora --lora-modules tuned=.\n"},
      {{"lora.rank=17"}, "adapter", " --enable-lora --max-lora-rank 32 --lora-modules tuned=.\n"},
      {{"lora.rank=2", "model.quantization=nf4"}, "adapter", "prefopt export . ../merged --merge\n"},
      {{"lora.rank=2", "lora.modules_to_save=[embed_tokens,lm_head]"},
       "adapter",
       "prefopt export . ../merged --merge\n"},
  }));
  const Job job;
  job.complete(settings + Strings{"training.max_steps=1"});
  CHECK_THAT(contents(job.folder / folder / "README.md"), ContainsSubstring(command));
}

}  // namespace
}  // namespace prefopt::test
