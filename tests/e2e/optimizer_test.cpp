// 8-bit AdamW and offloading, through the binary.

#include "formats/shards.h"
#include "formats/tensor_entry.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

constexpr const char* kEightBits = "training.optimizer=adamw_8bit";
constexpr const char* kOffloaded = "training.offload=optimizer";

Strings on_ranks(int count, const std::string& shard) {
  return {fmt::format("distributed.processes={}", count), "distributed.shard=" + shard};
}

TEST_CASE("offloading changes no bit of a run") {
  const Strings settings =
      GENERATE(Strings{}, Strings{kEightBits, "training.precision=bf16"},
               Strings{"training.optimizer=sgd", "training.precision=bf16"},
               on_ranks(3, "optimizer") + Strings{"training.precision=bf16"},
               on_ranks(2, "full") + Strings{kEightBits, "training.precision=bf16"},
               on_ranks(2, "full") + Strings{kEightBits, "lora.rank=3", "training.precision=bf16"},
               Strings{kEightBits, "lora.rank=3", "privacy.dp_enabled=true", "privacy.noise_multiplier=1",
                       "privacy.insecure_seed=1"}) +
      Strings{"training.max_steps=3", "training.weight_decay=0.1", "training.learning_rate=1e-3",
              "output.dtype=fp32"};
  CAPTURE(settings);
  const Job resident, offloaded;
  resident.complete(settings);
  CHECK_THAT(offloaded.complete(settings + Strings{kOffloaded}), ContainsSubstring("saves no memory here"));
  CHECK((offloaded.weights() == resident.weights()));
  CHECK(offloaded.results() == resident.results());
  CHECK(resident.summary()["offload"] == "none");
  CHECK(offloaded.summary()["offload"] == "optimizer");
}

TEST_CASE("8-bit moments stay near AdamW's, in a quarter of their bytes") {
  const Strings settings{"training.max_steps=8", "output.save_steps=8", "training.learning_rate=1e-3"};
  const Job exact, rounded;
  exact.complete(settings);
  rounded.complete(settings + Strings{kEightBits});
  const double error = update_error(rounded.weights(), exact.weights(), weights_in(kTinyModel));
  CHECK((error > 1e-3 && error < 0.1));
  const auto bytes_of_moments = [](const Job& job) {
    int64_t bytes = 0;
    for (const TensorInfo& tensor : Shards(job.folder / "checkpoints/step-000008/optimizer").tensors())
      bytes += tensor.elements() * element_bytes(tensor.dtype);
    return bytes;
  };
  CHECK(bytes_of_moments(rounded) < 0.26 * static_cast<double>(bytes_of_moments(exact)));
}

TEST_CASE("8-bit moments resume on any count of ranks, with or without offloading") {
  // With one pair a step, one rank has the whole gradient, so no sum depends on the ranks. A LoRA rank of 3
  // gives factors that share a block of the moments.
  const Strings settings =
      GENERATE(Strings{}, Strings{"lora.rank=3"}) + Strings{kEightBits,
                                                            "training.effective_batch_size=1",
                                                            "training.max_steps=7",
                                                            "output.save_steps=4",
                                                            "training.learning_rate=1e-3",
                                                            "training.max_grad_norm=0",
                                                            "training.threads=1",
                                                            "training.precision=bf16",
                                                            "output.dtype=fp32",
                                                            "data.eval=null"};
  const Job unbroken;
  unbroken.complete(settings + on_ranks(3, GENERATE("optimizer", "full")) + Strings{kOffloaded});
  for (const Strings& changes : {Strings{}, Strings{kOffloaded}, on_ranks(2, "optimizer"),
                                 on_ranks(4, "full") + Strings{kOffloaded}}) {
    CAPTURE(settings, changes);
    const Job job;
    fs::copy(unbroken.folder, job.folder, fs::copy_options::recursive);
    for (const char* name : {"summary.json", "model", "adapter"}) fs::remove_all(job.folder / name);
    CHECK_THAT(job.complete(settings + changes), ContainsSubstring("step-000004"));
    CHECK((job.weights() == unbroken.weights()));
  }
}

}  // namespace
}  // namespace prefopt::test
