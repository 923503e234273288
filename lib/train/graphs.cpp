#include "train/graphs.h"

#include <ranges>

#include "base/console/progress.h"
#include "model/device/gpu.h"
#include "model/device/profile.h"

namespace prefopt {
namespace {

void warn_of_graph_limit() {
  warn(fmt::format(
      "{} graphs are built, and further shapes run without one; training.padding=bucket needs at most {}",
      Graphs::kMostGraphs, kMostBuckets));
}

}  // namespace

Graphs::Graphs(bool is_enabled, const StepCutter& cutter, at::Device device)
    : device_(device), adds_shapes_(is_enabled && cutter.collator().limits.ranks == 1) {
  const Padding padding = cutter.collator().padding;
  const bool has_few_shapes = padding == Padding::bucket || padding == Padding::max_length;
  if (!is_enabled || (adds_shapes_ && !has_few_shapes)) return;
  const std::vector<Shape> shapes = cutter.expected_shapes();
  if (shapes.size() > kMostGraphs) warn_of_graph_limit();
  for (const Shape& shape : shapes | std::views::take(kMostGraphs)) add(shape);
}

void Graphs::capture(Work work) {
  work_ = std::move(work);
  // The phases' names are stored in summaries, so they must not change.
  const Phase phase("building plans", Phase::Kind::aside);
  if (graphs_.empty()) return;
  // Every warm-up comes before any capture, since a warm-up cannot use the graphs' memory pool. The largest
  // shape goes first, so that the others reuse its memory.
  Progress progress("building graphs", 2 * count());
  for (int64_t done = 0; const auto stage : {&Graphs::warm_up, &Graphs::record}) {
    for (auto& entry : std::views::reverse(graphs_)) {
      (this->*stage)(entry.second);
      progress.advance_to(++done);
    }
  }
}

StreamTensors Graphs::buffers_for(const Shape& shape) {
  if (const auto found = graphs_.find(shape); found != graphs_.end()) return found->second.inputs;
  if (!adds_shapes_ || graphs_.size() == kMostGraphs) return {shape, device_};
  Graph& graph = add(shape);
  warm_up(graph);
  record(graph);
  if (graphs_.size() == kMostGraphs) warn_of_graph_limit();
  return graph.inputs;
}

bool Graphs::replay(const StreamTensors& stream) {
  const auto found = graphs_.find(stream.shape);
  if (found == graphs_.end()) return false;
  const Phase phase("plans");
  found->second.inputs.sequences = stream.sequences;  // The CPU's attention reads these, and no buffer.
  found->second.run();
  return true;
}

Json Graphs::describe() const {
  Json facts = Json::object();
  for (int number = 1; const auto& entry : graphs_)
    facts[fmt::format("graph {}", number++)] = entry.second.inputs.describe();
  return facts;
}

Graphs::Graph& Graphs::add(const Shape& shape) {
  Graph& graph = graphs_.emplace(shape, Graph{{shape, device_}}).first->second;
  graph.run = [this, &graph] { work_(graph.inputs); };
  return graph;
}

void Graphs::warm_up(Graph& graph) const {
  // Libraries initialise on their first run, which is not allowed during capture. The warm-up runs on padding
  // alone, which adds nothing to a gradient or a sum.
  graph.inputs.fill({}, 0);
  if (device_.is_cuda()) graph.run();
}

void Graphs::record(Graph& graph) const {
  if (device_.is_cuda()) graph.run = gpu::capture(graph.run);
}

}  // namespace prefopt
