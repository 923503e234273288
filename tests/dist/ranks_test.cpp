// The parts of a many-rank run, with threads as ranks.

#include "support/ranks.h"

#include <ATen/ops/zeros.h>

#include <cmath>

#include "config/options/config_file.h"
#include "run/checkpoint/resume.h"
#include "run/hooks/checkpoint_hook.h"
#include "support/tiny_model.h"
#include "train/dist/agreement.h"
#include "train/dist/reducer.h"
#include "train/graphs.h"

namespace prefopt::test {
namespace {

TEST_CASE("every element has one owner, and a shard is in the buffer's order") {
  const int ranks = GENERATE(1, 2, 3, 7);
  const int64_t size = GENERATE(64, 640, 47'296);
  std::vector<int> owners(Partition(size, {0, ranks, true}).size());
  for (int rank = 0; rank < ranks; ++rank) {
    const Partition partition(size, {rank, ranks, true});
    int64_t own = 0;
    for (const Slice& slice : partition.owned(0, partition.size())) {
      CHECK((slice.own == own && slice.begin % kAlignment == 0));
      CHECK(partition.owned_before(slice.begin + 1, rank) == own + 1);
      for (int64_t index = 0; index < slice.size; ++index) ++owners[slice.begin + index];
      own += slice.size;
    }
    CHECK(own == partition.shard_size());
    CHECK(own == partition.owned_before(partition.size(), rank));
  }
  CHECK(std::ranges::count(owners, 1) == std::ssize(owners));
}

TEST_CASE("rank 0's value reaches every rank, whatever its length") {
  // Around the size that one collective carries.
  const std::string text(GENERATE(0, 245, 246, 247, 100'001), 'x');
  std::array<std::string, 3> received;
  on_ranks(3, [&](Group& group) {
    received[group.rank()] = group.broadcast(group.leads() ? text : std::string(999, 'y'));
  });
  for (const std::string& value : received) CHECK((value == text));
}

TEST_CASE("a sharded rank holds no whole float32 copy, and a 7B model takes 54 GB on each of eight") {
  const Model model;
  const Parameters parameters(model.spec.layout(), at::kBFloat16, Parameters::Use::trained, {1, 4, true});
  const TrainingConfig training = default_config().training;
  const Optimizer optimizer(training, parameters, ops::Kernels::cpu);
  size_t bytes = parameters.values().nbytes() + parameters.gradients().nbytes() + parameters.copy().nbytes();
  for (const auto& moment : optimizer.moments()) bytes += moment.values.nbytes();
  CHECK(4 * parameters.values().numel() == parameters.copy().numel());
  const auto planned = [&](const Partition& partition) {
    return (2 + 4) * partition.size() +
           Optimizer::state_bytes(training.optimizer, at::kBFloat16, partition.shard_size());
  };
  CHECK(std::cmp_equal(bytes, planned(parameters.partition())));
  // Mistral-7B, at 2 + 4 + 12/8 bytes a parameter.
  CHECK(planned({7'248'023'552, {0, 8, true}}) / 100'000'000 == 543);
}

TEST_CASE("a bucket is reduced while the backward goes on, and only once nothing more is added to it") {
  const ModelSpec spec = Model().spec;
  const bool sharded = GENERATE(false, true);
  std::array<at::Tensor, 2> midway, summed;
  on_ranks(2, [&](Group& group) {
    const Parameters parameters(spec.layout(), at::kFloat, Parameters::Use::trained,
                                {group.rank(), 2, sharded});
    Reducer reducer(group, parameters);
    parameters.gradients().fill_(1);
    reducer.block_done(2);
    group.barrier();
    midway.at(group.rank()) = parameters.gradients().clone();
    reducer.finish();
    summed.at(group.rank()) = parameters.gradients();
  });
  const int64_t last_layer = spec.layout().find("model.layers.1.input_layernorm.weight")->offset;
  CHECK(midway[0].slice(0, 0, last_layer).eq(1).all().item<bool>());
  CHECK(midway[0]
            .maximum(midway[1])
            .slice(0, (last_layer + spec.layout().size()) / 2)
            .eq(2)
            .all()
            .item<bool>());
  CHECK(summed[0].add(summed[1]).eq(sharded ? 2 : 4).all().item<bool>());
}

TEST_CASE("values of any length and kind are gathered exactly") {
  std::array<std::vector<Json>, 3> seen;
  on_ranks(3, [&](Group& group) {
    seen.at(group.rank()) =
        group.all_gather(Json{0.1 * group.rank(), NAN, std::string(500 * size_t{1} * group.rank(), '\xFF')});
  });
  for (const std::vector<Json>& values : seen) {
    CHECK(values[1][0] == 0.1);
    CHECK(std::isnan(values[2][1].get<double>()));
    CHECK(values[2][2].get<std::string>() == std::string(1000, '\xFF'));
  }
}

TEST_CASE(
    "a graph with the same shapes and other strides is an error on every rank, which names the odd one") {
  const int odd = GENERATE(0, 2, -1);
  const std::vector<std::string> errors = errors_on_ranks(3, [&](Group& group) {
    StreamTensors buffers({16, 8, 24, 4, 8, 12, 2, 2}, at::kCPU);
    if (group.rank() == odd) buffers.references = buffers.references.t().contiguous().t();
    require_agreement(group, {{"graph 1", buffers.describe()}});
  });
  for (const std::string& error : errors) {
    if (odd < 0) {
      CHECK(error.empty());
    } else {
      CHECK_THAT(error, ContainsSubstring(fmt::format("rank {} differs from the others in graph 1", odd)) &&
                            ContainsSubstring(" 2x3/1x2"));
    }
  }
}

TEST_CASE("ranks with other batches have the same graphs, and with pad_across_ranks the same shapes") {
  std::vector<Encoded> tokens;
  for (size_t pair = 0; pair < 21; ++pair)
    tokens.push_back({Tokens(3 + pair * pair % 40, 5), {Tokens(2 + pair % 9, 6), Tokens(4, 7)}});
  std::vector<Example> examples = examples_of(tokens);
  const bool across = GENERATE(false, true);
  const Collator collator{{7, 2, 64, 3}, true, false, GENERATE(Padding::bucket, Padding::none)};
  EpochSampler sampler(examples, 7, false, 0);
  std::vector<Json> described;
  std::vector<std::vector<int64_t>> counts(3);
  for (int rank = 0; rank < 3; ++rank) {
    const StepCutter cutter(collator, sampler, 3, rank, across);
    Graphs graphs(true, cutter, at::kCPU);
    graphs.capture([](const StreamTensors&) {});
    described.push_back(graphs.describe());
    for (int64_t step = 1; step <= 3; ++step) {
      int64_t& computed = counts[rank].emplace_back();
      for (const MicroBatch& batch : cutter.cut(sampler.step(step)).batches) {
        CHECK(graphs.replay(graphs.buffers_for(batch.shape)));
        computed += batch.shape.tokens;
      }
    }
    CHECK(graphs.describe() == described[0]);
  }
  CHECK_THAT(described[0].at("graph 2").get<std::string>(), ContainsSubstring("size/stride"));
  CHECK((counts[0] == counts[1] && counts[0] == counts[2]) == across);
}

TEST_CASE("the clock brings a checkpoint, and weights that are not finite never push out a good one") {
  const Scratch scratch;
  const Config config = load_config(
      kTinyConfig, std::array{"output.dir=" + scratch.path(), std::string("output.keep_checkpoints=1")});
  const Model model;
  const Optimizer optimizer(config.training, model.parameters, ops::Kernels::cpu);
  const std::vector<Encoded> tokens{{{5, 6}, {{7, 8}, {9}}}};
  Dataset data;
  data.train = examples_of(tokens);
  Group alone;
  RunFolder folder(config, alone);
  RunState state;
  const double interval = GENERATE(0, 1000);
  EpochSampler sampler(data.train, 1, false, 0);
  const Reference reference(data, sampler, 9, state);
  Checkpointer checkpointer(config, folder, alone, state, reference, {}, data.summary(), interval);
  CheckpointHook hook(config.output.save_steps, checkpointer, {model.parameters, optimizer, {}, kFloat32});
  state.step = 3;
  hook.on_pause();
  const std::vector<int64_t> saved = folder.checkpoints().steps();
  CHECK(saved == (interval == 0 ? std::vector<int64_t>{3} : std::vector<int64_t>()));
  if (saved.empty()) return;

  state.step = 4;
  model.parameters.values()[7] = INFINITY;
  CHECK_THROWS_WITH(hook.on_pause(), ContainsSubstring("embed_tokens.weight is not finite"));
  CHECK(find_checkpoint(folder.checkpoints(), alone).value_or(Checkpoint()).manifest.state.step == 3);
}

TEST_CASE("ranks exchange structs, and wait for collectives one at a time") {
  struct Figures {
    int rank;
    double value;
  };
  std::array<std::vector<Figures>, 2> seen;
  std::array<std::vector<bool>, 2> was_busy;
  std::array<at::Tensor, 2> sums;
  on_ranks(2, [&](Group& group) {
    seen.at(group.rank()) = group.all_gather(Figures{group.rank(), 0.1 + group.rank()});
    const at::Tensor values = sums.at(group.rank()) = at::zeros({2, 100}).add_(1 + group.rank());
    const std::array collectives{group.all_reduce(values[0]), group.all_reduce(values[1])};
    for (const Collective& collective : collectives) {
      collective.wait();
      was_busy.at(group.rank()).push_back(group.is_busy());
    }
  });
  for (int rank = 0; rank < 2; ++rank) {
    CHECK((seen.at(rank).at(1).rank == 1 && seen.at(rank)[1].value == 1.1 && seen.at(rank)[0].value == 0.1));
    CHECK(was_busy.at(rank) == std::vector{true, false});
    CHECK(sums.at(rank).eq(3).all().item<bool>());
  }
}

}  // namespace
}  // namespace prefopt::test
