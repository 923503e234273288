#include "run/teacher.h"

#include <ATen/ops/cat.h>

#include <unordered_set>

#include "base/console/progress.h"
#include "model/device/gpu.h"
#include "model/device/memory.h"
#include "model/device/profile.h"
#include "run/plan/workload.h"
#include "train/dist/launch.h"

namespace prefopt {

namespace {

Collator teacher_collator(Config config, const Inputs& inputs, BatchSize limits) {
  const int64_t system_tokens = std::ssize(inputs.teacher_prompt.start());
  limits.micro_pairs = BatchSize::kMostSequences;
  limits.micro_tokens = Teacher::micro_batch_tokens(limits.micro_tokens, system_tokens);
  if (system_tokens > 0) limits.keys_per_token = BatchSize::kMostKeysPerToken;
  config.data.max_length += system_tokens;
  return {.limits = limits,
          .share_prefix = config.training.share_prefix,
          .least_trunk = least_trunk(config, inputs.teacher().spec)};
}

}  // namespace

int64_t Teacher::micro_batch_tokens(int64_t of_student, int64_t system_tokens) {
  return std::max(of_student + system_tokens,
                  std::min(Collator::kTokensPerRerun * system_tokens, 4 * of_student));
}

Teacher::Teacher(const Config& config, const Inputs& inputs, Decoder decoder, const BatchSize& limits,
                 Group& group)
    : decoder_(std::move(decoder)),
      vocabulary_(decoder_->head().outputs()),
      prompt_(inputs.teacher_prompt),
      collator_(teacher_collator(config, inputs, limits)),
      group_(group),
      states_({{}, decoder_->head_weight(), decoder_->head().logit_cap(), divergence_of(config.objective)},
              inputs.data.hides_data) {}

at::Tensor Teacher::states_of(BatchView batch) const {
  TORCH_CHECK(decoder_, "the teacher has been freed");
  at::Tensor states;
  const auto run = [&, &decoder = *decoder_] {
    const StreamTensors stream = unpadded_tensors(collator_, batch, decoder.device());
    states = decoder.last_states(stream).index_select(0, stream.predictions).cpu();
  };
  if (fits_in_memory(run)) return states;
  if (batch.size() == 1) throw std::bad_alloc();
  return at::cat({states_of(batch.first(batch.size() / 2)), states_of(batch.subspan(batch.size() / 2))});
}

void Teacher::score(BatchView examples, const std::function<void()>& pause) {
  const Phase phase("teacher");
  TORCH_CHECK(decoder_, "the teacher has been freed");
  std::vector<Tokens> prompts;
  std::vector<Example> seen;
  for (const Example* example : examples) {
    Example& own = seen.emplace_back(*example);
    own.prompt = prompts.emplace_back(prompt_.apply(example->prompt));
    own.unit = 0;  // No gradient is taken, so privacy units may share a prefix.
  }
  const std::vector<Batch> shares = collator_.balance(batch_of(seen));
  std::vector<std::vector<BatchView>> cuts;
  for (const Batch& share : shares) cuts.push_back(collator_.cut(share));
  for (size_t turn = 0; std::ranges::any_of(cuts, [&](const auto& own) { return turn < own.size(); });
       ++turn) {
    const auto batch_of_rank = [&](int rank) {
      return turn < cuts[rank].size() ? cuts[rank][turn] : BatchView();
    };
    const BatchView own = batch_of_rank(group_.rank());
    const at::Tensor computed = own.empty() ? at::Tensor() : states_of(own);
    decoder_->serve_other_ranks();
    for (int rank = 0; rank < group_.size(); ++rank) {
      const BatchView batch = batch_of_rank(rank);
      if (batch.empty()) continue;
      for (int64_t row = states_.rows(); const Example* example : batch)
        examples[example - seen.data()]->teacher_row =
            std::exchange(row, row + scored_tokens(example->answers));
      const at::Tensor states =
          (rank == group_.rank() ? computed : states_.new_rows(scored_tokens(batch))).to(group_.device());
      group_.broadcast_into(states, rank).wait();
      states_.append(states.cpu());
    }
    if (pause) pause();
  }
}

std::vector<Batch> Teacher::batches_of(BatchView examples) const {
  constexpr int64_t kExamplesOfRank = 128;
  return cut_into_batches(examples, kExamplesOfRank * group_.size());
}

std::vector<Batch> Teacher::batches_after(int64_t done, int64_t last, StepSampler& sampler,
                                          Dataset& data) const {
  Batch in_order;
  std::unordered_set<const Example*> listed, needed;
  const auto list = [&](const Batch& step) {
    std::ranges::copy_if(step, std::back_inserter(in_order),
                         [&](const Example* example) { return listed.insert(example).second; });
  };
  std::ranges::for_each(sampler.first_uses(0, last), list);
  if (done == 0) needed = listed;
  for (int64_t number = done + 1; done > 0 && number <= last && needed.size() < data.train.size(); ++number) {
    const Batch step = sampler.step(number);
    needed.insert(step.begin(), step.end());
    list(step);
  }
  std::vector<Batch> batches = batches_of(batch_of(data.eval));
  std::ranges::copy_if(batches_of(in_order), std::back_inserter(batches), [&](const Batch& batch) {
    return std::ranges::any_of(batch, [&](const Example* example) { return needed.contains(example); });
  });
  return batches;
}

void Teacher::score_ahead(const Dataset& data, std::span<const Batch> batches, TeacherArchive* archive,
                          const std::function<void()>& pause) {
  int64_t examples = 0, tokens = 0;
  for (const Batch& batch : batches) {
    examples += std::ssize(batch);
    tokens += scored_tokens(batch);
  }
  const int copies = count_neighbours(group_).on_machine;
  // A refusal would reveal the length of private rows.
  if (!data.hides_data) states_.require_room(copies * tokens);
  if (archive != nullptr) archive->expect(tokens, copies);
  const WithheldLog withheld(data.hides_data);
  if (data.hides_data) public_notice("running the teacher");
  Progress progress("running the teacher", examples);
  for (int64_t scored = 0; const Batch& batch : batches) {
    if (archive == nullptr || !archive->restore(batch)) {
      score(batch, pause);
      if (archive != nullptr) archive->add(batch);
    }
    if (pause) pause();
    progress.advance_to(scored += std::ssize(batch));
  }
}

void Teacher::release() {
  states_.copy_head();
  decoder_.reset();
  gpu::release_cache();
}

}  // namespace prefopt
