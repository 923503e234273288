#include "cuda/meter.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <map>
#include <set>

#include "cuda/emulator.h"
#include "cuda/kernels.h"
#include "model/device/transfer.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

using Names = std::set<std::string_view>;

/// The state of the one measurement. LibTorch's callbacks are plain functions.
struct Meter {
  Cost cost;
  int depth = 0;
  std::vector<at::Tensor> inputs;        ///< of the outermost call
  std::map<const void*, int64_t> sizes;  ///< the bytes of the latest tensor that starts at each address
  std::set<std::string> hidden_waits;
};

Meter& meter() {
  static Meter only;
  return only;
}

template <class Values>
std::vector<at::Tensor> tensors_in(const Values& values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
    if (value.isTensorList()) std::ranges::copy(value.toTensorVector(), std::back_inserter(tensors));
  }
  return tensors;
}

int64_t bytes_of(const at::Tensor& tensor) {
  return static_cast<int64_t>(std::min(tensor.nbytes(), tensor.storage().nbytes()));
}

std::unique_ptr<at::ObserverContext> begin_call(const at::RecordFunction& call) {
  if (meter().depth++ == 0) meter().inputs = tensors_in(call.inputs());
  return nullptr;
}

/// The bytes that a call moves. A call that picks rows reads no more than it writes, and the other way round.
int64_t moved_bytes(std::string_view name, const std::vector<at::Tensor>& inputs,
                    const std::vector<at::Tensor>& outputs) {
  static const Names gemms{"aten::addmm", "aten::addmm_", "aten::baddbmm", "aten::_grouped_mm"};
  if (gemms.contains(name)) return 0;
  if (name == "aten::index_select") return 2 * bytes_of(outputs[0]);
  if (name == "aten::index_copy_" || name == "aten::copy_") return 2 * bytes_of(inputs.back());
  int64_t bytes = 0;
  for (const at::Tensor& tensor : outputs) bytes += bytes_of(tensor);
  for (const at::Tensor& tensor : inputs) bytes += name.starts_with("aten::new_") ? 0 : bytes_of(tensor);
  return bytes;
}

void end_call(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  static const Names allocations{"aten::empty", "aten::new_empty"};
  static const Names waiting{
      "aten::item",    "aten::_local_scalar_dense", "aten::is_nonzero", "aten::equal",
      "aten::nonzero", "aten::masked_select",       "aten::bincount",   "aten::_unique2"};
  Meter& state = meter();
  if (--state.depth > 0) return;
  const std::string_view name = call.name();
  const std::vector<at::Tensor> inputs = std::exchange(state.inputs, {}),
                                outputs = tensors_in(call.outputs());
  for (const at::Tensor& output : outputs) state.sizes[output.data_ptr()] = bytes_of(output);
  if (waiting.contains(name)) state.hidden_waits.emplace(name);
  if (name == kDownload) {
    ++state.cost.waits;
    state.cost.downloaded_bytes += bytes_of(inputs.at(0));
  }
  const bool is_view = !name.ends_with('_') && !outputs.empty() && !inputs.empty() &&
                       outputs[0].is_alias_of(inputs[0]) && name != "aten::addmm" && name != "aten::baddbmm";
  if (is_view || allocations.contains(name)) return;
  ++state.cost.calls;
  state.cost.bytes += moved_bytes(name, inputs, outputs);
}

/// A kernel is taken to pass once over each tensor that an argument points to.
void observe_launch(std::span<const emulator::Argument> arguments) {
  ++meter().cost.calls;
  for (const auto& [type, bytes] : arguments) {
    for (size_t at = 0; *type != typeid(cuda::GroupedGemm) && at + sizeof(void*) <= bytes.size();
         at += sizeof(void*)) {
      const void* address = nullptr;
      std::memcpy(static_cast<void*>(&address), &bytes[at], sizeof address);
      if (const auto found = meter().sizes.find(address); found != meter().sizes.end())
        meter().cost.bytes += found->second;
    }
  }
}

}  // namespace

Cost measure_cost(const std::function<void()>& work) {
  meter() = {};
  {
    const at::CallbackHandle handle = at::addThreadLocalCallback(
        at::RecordFunctionCallback(begin_call, end_call).needsInputs(true).needsOutputs(true));
    emulator::settings().observer = observe_launch;
    const auto restore = c10::make_scope_exit([&] {
      emulator::settings().observer = nullptr;
      at::removeCallback(handle);
    });
    work();
  }
  CAPTURE(meter().hidden_waits);
  CHECK(meter().hidden_waits.empty());
  return meter().cost;
}

}  // namespace prefopt::test
