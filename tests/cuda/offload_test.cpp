// 8-bit AdamW and offloading on the emulated GPU, whose memory is apart from the host's.

#include <ATen/ops/ones.h>

#include "config/options/config_file.h"
#include "cuda/emulator.h"
#include "cuda/streams.h"
#include "support/moments.h"
#include "support/tiny_model.h"
#include "train/optim/optimizer.h"

namespace prefopt::test {
namespace {

TEST_CASE("CUDA: 8-bit AdamW follows the formula, and rounds to bitsandbytes' nearest code") {
  emulator::settings() = {.reversed = GENERATE(false, true), .most_blocks = 1};
  check_adamw_8bit(ops::Kernels::cuda, GENERATE(at::kFloat, at::kBFloat16));
}

TEST_CASE("the emulated GPU fails a kernel on the host's memory, and any use of a copy that has not ended") {
  emulator::settings() = {};
  const at::Tensor host = at::ones({64}), device = at::zeros({64}), other = at::zeros({64});
  const auto pin = cuda::pin(host.data_ptr(), host.nbytes());
  const auto event = cuda::new_event(), stream = cuda::new_stream(), second_stream = cuda::new_stream();
  const auto copy = [](const auto& on, const at::Tensor& to, const at::Tensor& from) {
    cuda::copy_async(on.get(), to.data_ptr(), from.data_ptr(), from.nbytes());
  };
  const auto norm = [](const at::Tensor& values) {
    return ops::gradient_norm(ops::Kernels::cuda, values).item<double>();
  };
  CHECK_THROWS_WITH(norm(host), ContainsSubstring("the host's memory"));
  CHECK_THROWS_WITH(copy(stream, device, other), ContainsSubstring("within one pool"));

  copy(stream, device, host);
  CHECK_THROWS_WITH(norm(device), ContainsSubstring("whose copy has not ended"));
  CHECK_THROWS_WITH(copy(second_stream, host, device), ContainsSubstring("does not wait for another"));
  cuda::record_event(stream.get(), event.get());
  cuda::wait_for_event(nullptr, event.get());
  CHECK(norm(device) == 8);

  CHECK_THROWS_WITH(copy(stream, host, device), ContainsSubstring("does not wait for a kernel"));
  cuda::record_event(nullptr, event.get());
  cuda::wait_for_event(stream.get(), event.get());
  copy(stream, host, device);
  CHECK(host.isnan().all().item<bool>());
  cuda::synchronize(stream.get());
  CHECK(host.eq(1).all().item<bool>());
}

TEST_CASE("an offloaded optimizer gives the same bits, with its copies beside its kernels", "[slow]") {
  emulator::settings() = {};
  TrainingConfig training = default_config().training;
  training.weight_decay = 0.1;
  training.optimizer = GENERATE(OptimizerKind::adamw, OptimizerKind::adamw_8bit, OptimizerKind::sgd);
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  ShardSpec sharding = GENERATE(ShardSpec{}, ShardSpec{1, 3, true}, ShardSpec{2, 3, true, true});
  CAPTURE(training.optimizer, type, sharding.mode());
  const auto train = [&](bool offloads) {
    sharding.offloads = offloads;
    Parameters parameters(Model().spec.layout(), type, Parameters::Use::trained, sharding);
    parameters.randomize(0.1, 0);
    Optimizer optimizer(training, parameters, ops::Kernels::cuda);
    Draws draws;
    for (int step = 0; step < 2; ++step) {
      parameters.gradients().copy_(draws(parameters.gradients().sizes()));
      optimizer.step(0.01, 2);
    }
    std::vector state{parameters.values(), parameters.working(), parameters.gradients()};
    for (const StateBuffer& moment : optimizer.moments()) state.push_back(moment.values);
    // The copies are made while the optimizer lives, since its end would wait for its streams.
    for (at::Tensor& tensor : state) tensor = tensor.clone();
    return state;
  };
  const std::vector<at::Tensor> expected = train(false);
  const emulator::Ticks before = emulator::ticks();
  const std::vector<at::Tensor> actual = train(true);
  for (size_t index = 0; index < expected.size(); ++index) CHECK(actual[index].equal(expected[index]));
  if (training.optimizer == OptimizerKind::sgd) return;
  const emulator::Ticks after = emulator::ticks();
  // Uploads and downloads are equally many. If only they overlapped each other, over half of the ticks would
  // remain.
  CHECK(2 * (after.elapsed - before.elapsed) < after.total - before.total);
}

TEST_CASE("memory that cannot be pinned stops a run with advice") {
  emulator::settings() = {.most_pinned_bytes = 1000};
  const Parameters parameters(Model().spec.layout(), at::kFloat, Parameters::Use::trained,
                              {.offloads = true});
  CHECK_THROWS_WITH(Optimizer(default_config().training, parameters, ops::Kernels::cuda),
                    ContainsSubstring("refused to pin"));
}

}  // namespace
}  // namespace prefopt::test
