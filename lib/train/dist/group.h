#pragma once

#include <ATen/core/Tensor.h>

#include <bit>
#include <memory>
#include <vector>

#include "base/json/json.h"
#include "train/dist/failure.h"
#include "train/dist/world.h"

namespace prefopt {

class Group;

/// An asynchronous collective. Its tensors must be left alone until it has been waited for.
class [[nodiscard]] Collective {
 public:
  /// A collective that is already done.
  Collective() = default;
  /// Returns once this collective is done, and all that began before it.
  void wait() const;
  /// Waits on the device only, if that is a GPU. A wait() for a later collective must follow soon.
  void wait_on_device() const;

 private:
  friend class Group;
  Collective(Group& group, int64_t number) : group_(&group), number_(number) {}

  Group* group_ = nullptr;
  int64_t number_ = 0;
};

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
  /// Connects the backend for tensors on `device`, and runs each collective once.
  void connect(at::Device device);
  /// The device of the tensors that collectives take.
  [[nodiscard]] at::Device device() const;
  void finish();
  /// Ends every rank's process.
  [[noreturn]] void fail(const Failure& failure);
  /// Defers stopping to the caller: a later request to stop only sets stop_requested().
  void defer_stops();

  [[nodiscard]] const World& world() const { return world_; }
  [[nodiscard]] int rank() const { return world_.rank; }
  [[nodiscard]] int size() const { return world_.size; }
  /// Whether this is rank 0, which prints the log and writes the shared files.
  [[nodiscard]] bool leads() const { return world_.rank == 0; }
  /// "NCCL" or "Gloo"; empty in a process that is alone.
  [[nodiscard]] std::string backend_name() const;
  /// The time that this rank has waited for collectives, after its own device was done.
  [[nodiscard]] double waited_seconds() const;
  /// Whether a collective has begun and has not been waited for.
  [[nodiscard]] bool is_busy() const;

  // The collectives of tensors work in place. `part` is this rank's own equal part of `whole`.
  Collective all_reduce(const at::Tensor& whole);
  Collective reduce_scatter(at::Tensor whole, at::Tensor part);
  Collective all_gather_into(at::Tensor whole, at::Tensor part);
  /// Overwrites every other rank's tensor with that of `root`.
  Collective broadcast_into(const at::Tensor& whole, int root = 0);
  /// Sends each rank its count of `elements`, in order, and fills `arrived` with what the ranks sent.
  Collective all_to_all(at::Tensor arrived, at::Tensor elements, std::vector<int64_t> sent_counts,
                        std::vector<int64_t> arrived_counts);

  // A value is a plain struct or number, or any type that converts to and from Json. It arrives exactly.

  /// Every rank's value, by rank.
  template <class T>
  std::vector<T> all_gather(const T& value) {
    if (!connection_) return {value};
    std::vector<T> values;
    for (const Bytes& bytes : all_gather_bytes(pack(value))) values.push_back(unpack<T>(bytes));
    return values;
  }
  /// Rank 0's value.
  template <class T>
  T broadcast(const T& value) {
    return connection_ ? unpack<T>(broadcast_bytes(leads() ? pack(value) : Bytes())) : value;
  }

  void barrier();
  /// A barrier that waits for the other ranks for as long as they are alive, without the timeout.
  void barrier_without_timeout();

 private:
  friend class Collective;
  struct Connection;
  using Bytes = std::vector<uint8_t>;

  template <class T>
  static Bytes pack(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      const auto bytes = std::bit_cast<std::array<uint8_t, sizeof(T)>>(value);
      return {bytes.begin(), bytes.end()};
    } else {
      return to_cbor(Json(value));
    }
  }
  template <class T>
  static T unpack(const Bytes& bytes) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      std::array<uint8_t, sizeof(T)> fixed{};
      std::copy_n(bytes.begin(), std::min(bytes.size(), fixed.size()), fixed.begin());
      return std::bit_cast<T>(fixed);
    } else {
      return from_cbor(bytes).template get<T>();
    }
  }
  static Bytes to_cbor(const Json& value);
  static Json from_cbor(const Bytes& bytes);

  template <class Call>
  Collective begin(Call call);
  void warm_up_collectives();
  Bytes broadcast_bytes(const Bytes& bytes);
  std::vector<Bytes> all_gather_bytes(const Bytes& bytes);

  World world_;
  std::unique_ptr<Connection> connection_;  ///< null before join()
};

}  // namespace prefopt
