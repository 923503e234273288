#pragma once

#include <functional>
#include <map>

#include "base/json/json.h"
#include "data/batch/step_cutter.h"
#include "model/stream_tensors.h"

namespace prefopt {

/// The CUDA graphs of `training.compile_model`. Each shape has static input buffers and a graph of a
/// micro-batch's work on them. The CPU runs the same work through the same buffers, without capture.
class Graphs {
 public:
  using Work = std::function<void(const StreamTensors&)>;

  /// A graph is never destroyed, so their number is bounded. Further shapes run without a graph.
  static constexpr size_t kMostGraphs = 512;

  /// Allocates the buffers of the shapes that are known ahead. A single rank adds other shapes as they come.
  /// Several ranks do not, since a capture would keep the others waiting in a collective.
  Graphs(bool is_enabled, const StepCutter& cutter, at::Device device);

  /// Captures `work` on every shape's buffers, and keeps it for later shapes.
  void capture(Work work);
  /// The buffers of that shape's graph, or new ones if it has none.
  StreamTensors buffers_for(const Shape& shape);
  /// Replays the graph of a stream from buffers_for(). False if it has none.
  bool replay(const StreamTensors& stream);

  [[nodiscard]] int64_t count() const { return std::ssize(graphs_); }
  /// Every graph's buffers, for the ranks to compare.
  [[nodiscard]] Json describe() const;

 private:
  struct Graph {
    StreamTensors inputs;
    std::function<void()> run{};
  };

  Graph& add(const Shape& shape);
  void warm_up(Graph& graph) const;
  void record(Graph& graph) const;

  at::Device device_;
  bool adds_shapes_;
  Work work_;
  std::map<Shape, Graph> graphs_;
};

}  // namespace prefopt
