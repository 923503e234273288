#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "base/json.h"
#include "dist/failure.h"
#include "dist/world.h"

namespace prefopt {

/// The ranks of a run and their collectives: c10d's, over NCCL on GPUs and over Gloo on CPUs. Every rank must
/// call the same ones in the same order. None of them throws or hangs: see Watchdog.
///
/// A process that is alone has a group too, whose collectives do nothing.
class Group {
 public:
  explicit Group(World world = {});
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  /// Meets the other ranks. From here on the process ends through finish() or fail().
  void join(double timeout_seconds);
  /// Readies the collectives, for tensors on that device, and runs each of them once.
  void connect(at::Device device);
  void finish();
  /// Ends every rank's process.
  [[noreturn]] void fail(const Failure& failure);
  /// From here on a request to stop only sets stop_requested(), and the caller acts on it.
  void defer_stops();

  [[nodiscard]] const World& world() const { return world_; }
  [[nodiscard]] int rank() const { return world_.rank; }
  [[nodiscard]] int size() const { return world_.size; }
  /// Rank 0 speaks for all, and writes what there is only one of.
  [[nodiscard]] bool leads() const { return world_.rank == 0; }
  /// "NCCL" or "Gloo"; empty if it is alone.
  [[nodiscard]] std::string backend_name() const;
  /// That this rank has spent in wait(), after its own device was done.
  [[nodiscard]] double waited_seconds() const;

  // These three run beside later work until wait(). They work in place: `part` is this rank's own equal part
  // of `whole`.
  void begin_sum(const at::Tensor& whole);
  void begin_sum_into_part(at::Tensor whole, at::Tensor part);
  void begin_gather_parts(at::Tensor whole, at::Tensor part);
  void wait();

  void sum(const at::Tensor& whole);
  /// Overwrites every other rank's tensor with rank 0's.
  void broadcast(const at::Tensor& whole);
  /// Sends each rank its count of `elements`, in order, and returns what they sent, likewise.
  at::Tensor exchange(at::Tensor elements, std::vector<int64_t> sent, std::vector<int64_t> received);
  /// Every rank's value, by rank. Numbers arrive exactly, those that are not finite included.
  std::vector<Json> gather(const Json& value);
  /// Rank 0's value, likewise.
  Json from_leader(const Json& value);
  /// Waits for every rank for as long as they are alive, without the timeout.
  void wait_patiently();

 private:
  struct Connection;

  void warm_up_collectives();
  /// Rank 0's bytes, cut or padded to `count`.
  at::Tensor broadcast_bytes(const std::vector<uint8_t>& bytes, int64_t count);
  /// A row for each rank, of its bytes cut or padded to `count`.
  at::Tensor gather_bytes(const std::vector<uint8_t>& bytes, int64_t count);

  World world_;
  std::unique_ptr<Connection> connection_;  ///< null before join()
};

}  // namespace prefopt
