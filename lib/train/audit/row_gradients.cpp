#include "train/audit/row_gradients.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "base/console/progress.h"
#include "data/batch/sampler.h"
#include "model/token_scores.h"

namespace prefopt {

namespace {

/// The factor on each answer's score, in the layout of TokenScores::sums().
at::Tensor contrast_of(BatchView batch, at::IntArrayRef sizes) {
  const at::Tensor factors = at::zeros(sizes, at::kDouble);
  for (int64_t row = 0; const Example* example : batch) {
    const auto answers = example->whole_answers();
    for (int64_t column = 1; const auto& parts : answers) {
      double wins = answers.size() == 1 ? 1 : 0;
      for (const auto& other : answers)
        wins += parts[0].label > other[0].label ? 1 : parts[0].label < other[0].label ? -1 : 0;
      factors[row]
          .narrow(0, std::exchange(column, column + std::ssize(parts)), std::ssize(parts))
          .fill_(wins);
    }
    ++row;
  }
  return factors;
}

}  // namespace

at::Tensor sketch_gradients(LoadedModel& model, const MemoryOptions& memory, const Collator& collator,
                            std::span<Example> examples, int64_t slots, int64_t width) {
  model.trained().enable_per_sample_gradients(slots);
  const at::Tensor& gradients = model.trained().per_sample_gradients();
  const Decoder decoder = model.decoder(memory);
  // A count sketch: each element gets a random sign, and is added to a random column.
  const at::Generator generator = at::detail::createCPUGenerator(0);
  const at::Tensor signs =
      at::randint(2, {gradients.size(1)}, generator, at::kFloat).mul_(2).sub_(1).to(gradients.device());
  const at::Tensor columns =
      at::randint(width, {gradients.size(1)}, generator, at::kLong).to(gradients.device());
  const at::Tensor sketches = at::empty({std::ssize(examples), width});

  // Each example is a unit of its own, so that it shares no tokens and no gradient with another.
  for (int64_t unit = 0; Example& example : examples) example.unit = unit++;
  const Batch all = batch_of(examples);
  Progress progress("taking each row's gradient", std::ssize(all));
  for (int64_t first = 0; first < std::ssize(all);) {
    std::vector<int64_t> lengths;
    for (int64_t tokens = 0; std::ssize(lengths) < std::min(slots, std::ssize(all) - first);) {
      const int64_t own = collator.measure(BatchView(all).subspan(first + lengths.size(), 1)).tokens;
      tokens += own;
      if (tokens > collator.limits.micro_tokens && !lengths.empty()) break;
      lengths.push_back(own);
    }
    const int64_t count = std::ssize(lengths);
    const BatchView batch = BatchView(all).subspan(first, count);
    StreamTensors stream = unpadded_tensors(collator, batch, decoder.device());
    if (count > 1) stream.unit_tokens = lengths;
    Decoder::Pass pass = decoder.forward(stream);
    const at::Tensor leaf = pass.predictions().detach().requires_grad_();
    const at::Tensor sums = TokenScores{leaf, stream}.sums();
    sums.backward(contrast_of(batch, sums.sizes()).to(sums.device()));
    decoder.backward(stream, std::move(pass), leaf.grad());

    const at::Tensor own = gradients.narrow(0, 0, count);
    const at::Tensor sketch = own.new_zeros({count, width}).index_add_(1, columns, own.mul_(signs));
    sketches.narrow(0, first, count).copy_(sketch.div_(sketch.norm(2, 1, true)).nan_to_num_(0, 0, 0));
    own.zero_();
    progress.advance_to(first += count);
  }
  return sketches;
}

}  // namespace prefopt
