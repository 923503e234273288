#include "model/layers/layer.h"

namespace prefopt {

Residual Layer::join(const at::Tensor& stream, const at::Tensor& out, const Branch& branch,
                     const BlockContext& block) const {
  at::Tensor added = branch.after.apply(out, block);
  if (branch_scale != 1) added = added.mul(branch_scale);
  if (!output_scale || &branch != &branches.back()) return {stream, added};
  return {stream.mul(block[*output_scale].value), added.mul(block[*output_scale].value)};
}

Residual Layer::forward(Residual residual, const BlockContext& block, Activations& kept,
                        Sublayer::Output output) const {
  kept.clear();
  for (const Branch& branch : branches) {
    const ops::Normed input = branch.before.add_and_apply(std::exchange(residual, {}), block);
    BranchActivations& own = kept.emplace_back(BranchActivations{input.sum});
    const bool ends_layer = &branch == &branches.back() && !branch.after.exists();
    const at::Tensor out = branch.sublayer->forward(input.normed, block, own.saved,
                                                    ends_layer ? output : Sublayer::Output::needed);
    if (branch.after.exists()) own.output = out;
    if (out.defined()) residual = join(input.sum, out, branch, block);
  }
  return residual;
}

at::Tensor Layer::backward(at::Tensor d_stream, Activations kept, const BlockContext& block) const {
  if (!kept.front().saved.has_value())
    static_cast<void>(forward({kept.front().input, {}}, block, kept, Sublayer::Output::unused));

  if (output_scale) d_stream = d_stream.mul(block[*output_scale].value);
  for (size_t index = branches.size(); index-- > 0; kept.pop_back()) {
    const auto& [before, sublayer, after] = branches[index];
    BranchActivations& own = kept.back();
    // Go back through the post-norm, the sublayer and the pre-norm. The pre-norm's backward also adds the
    // gradient of the residual connection.
    const at::Tensor d_out =
        after.backward(branch_scale == 1 ? d_stream : d_stream.mul(branch_scale), own.output, block);
    const at::Tensor d_normed =
        sublayer->backward(d_out, before.apply(own.input, block), std::move(own.saved), block);
    d_stream = before.backward(d_normed, own.input, block, d_stream);
  }
  return d_stream;
}

Residual Layer::decode(Residual residual, const BlockContext& block, const DecodingPass& pass) const {
  for (const Branch& branch : branches) {
    const ops::Normed input = branch.before.add_and_apply(residual, block);
    residual = join(input.sum, branch.sublayer->decode(input.normed, block, pass), branch, block);
  }
  return residual;
}

int64_t Layer::kept_bytes(int64_t hidden, const Execution& execution) const {
  int64_t bytes = 0;
  for (const auto& [before, sublayer, after] : branches) {
    bytes += ((after.exists() ? 2 : 1) * hidden + sublayer->saved_elements()) * execution.element_bytes() +
             sublayer->extra_saved_bytes(execution);
  }
  return bytes;
}

}  // namespace prefopt
