#include "train/dist/group.h"

#include <ATen/ops/zeros.h>
#include <c10/util/Logging.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <future>
#include <numeric>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/stopwatch.h"
#include "model/device/gpu.h"
#include "train/dist/attempt.h"
#include "train/dist/backends.h"
#include "train/dist/watchdog.h"

namespace prefopt {

using Store = c10::intrusive_ptr<c10d::Store>;

/// The connections of one rank.
struct Stores {
  std::optional<Attempt> attempt;
  Store collectives;
  Store watchdog;
};

namespace {

Store connect_store(World world, double timeout_seconds) {
  if (world.hosts_store && world.is_one_machine() && !world.listener)
    world.listener = listen_on_loopback(world.port);
  const Store store = c10::make_intrusive<c10d::TCPStore>(
      world.host,
      c10d::TCPStoreOptions{.port = static_cast<uint16_t>(world.port),
                            .isServer = world.hosts_store,
                            .waitWorkers = false,
                            .timeout = std::chrono::milliseconds(std::llround(1000 * timeout_seconds)),
                            .masterListenFd = world.hosts_store ? world.listener : std::nullopt});
  store->setTimeout(kLibraryTimeout);
  return store;
}

/// Connects to the store under its own timeout, since the watchdog does not exist yet. c10d takes twice its
/// timeout to give up, and never gives up if the port is open but silent.
Stores open_stores(const World& world, double timeout_seconds) {
  const Waiting waiting(fmt::format("waiting for the other ranks at {}:{}", world.host, world.port));
  std::future<Stores> opened = std::async(std::launch::async, [&] {
    World client = world;
    client.hosts_store = false;
    Stores stores;
    std::string prefix = world.key_prefix;
    if (world.uses_agent_store)
      prefix = std::to_string(stores.attempt.emplace(connect_store(client, timeout_seconds), world).number());
    const auto open = [&](const World& as, const char* use) -> Store {
      return c10::make_intrusive<c10d::PrefixStore>(fmt::format("prefopt/{}/{}", prefix, use),
                                                    connect_store(as, timeout_seconds));
    };
    stores.collectives = open(world, "collectives");
    stores.watchdog = open(client, "watchdog");
    return stores;
  });
  std::string cause = fmt::format("no answer within distributed.timeout_seconds, {}", timeout_seconds);
  try {
    if (opened.wait_for(std::chrono::duration<double>(timeout_seconds)) == std::future_status::ready)
      return opened.get();
  } catch (const RunError&) {
    throw;
  } catch (const std::exception& error) {
    cause = Failure::of(error).on_one_line();
  }
  show_error(fmt::format("rank {} cannot {} {}:{} ({}); {}", world.rank,
                         world.hosts_store ? "listen at" : "reach rank 0 at", world.host, world.port, cause,
                         world.hosts_store ? "export another MASTER_PORT"
                                           : "check that it was started, and MASTER_ADDR and MASTER_PORT"));
  ::_exit(kFailed);  // The connecting thread cannot be cancelled.
}

/// The size of a frame on the first try. A step's values fit in it, and so take one collective.
constexpr int64_t kFirstTry = 256;
constexpr int64_t kLengthBytes = sizeof(int64_t);

/// Builds a frame: the length and then the bytes, cut or padded to `size`.
at::Tensor frame(const std::vector<uint8_t>& bytes, int64_t size, at::Device device) {
  const at::Tensor framed = at::zeros({size}, at::kByte);
  const int64_t length = std::ssize(bytes);
  std::memcpy(framed.data_ptr(), &length, kLengthBytes);
  std::copy_n(bytes.begin(), std::min(size - kLengthBytes, length),
              framed.data_ptr<uint8_t>() + kLengthBytes);
  return framed.to(device);
}

/// Returns the frames' contents. `send` takes a frame size and returns one row per frame. It is called again
/// with a larger size if a frame was cut.
template <class Send>
std::vector<std::vector<uint8_t>> receive_frames(Send send) {
  at::Tensor frames = send(kFirstTry);
  const at::Tensor lengths = frames.view(at::kLong).select(1, 0);
  if (const int64_t size = kLengthBytes + lengths.max().item<int64_t>(); size > kFirstTry)
    frames = send(size);
  std::vector<std::vector<uint8_t>> contents;
  for (int64_t index = 0; index < frames.size(0); ++index) {
    const uint8_t* const begin = frames[index].data_ptr<uint8_t>() + kLengthBytes;
    contents.emplace_back(begin, begin + lengths[index].item<int64_t>());
  }
  return contents;
}

}  // namespace

struct Group::Connection {
  Connection(const World& world, Stores its_stores, double timeout_seconds)
      : stores(std::move(its_stores)),
        watchdog(
            world, stores.watchdog, timeout_seconds,
            [this] {
              if (is_connected) backend->abort();
            },
            [this] { return find_error(); }) {}

  static Failure failure_of(const char* what, const std::exception& error) {
    return {kFailed, fmt::format("{} ({})", what, Failure::of(error).on_one_line())};
  }

  /// Finds an error that NCCL met in the background, while the main thread may be stuck in the collective.
  std::optional<Failure> find_error() {
    if (!is_connected || !device.is_cuda() || backend->getError() == c10d::ErrorType::SUCCESS)
      return std::nullopt;
    try {
      // The error belongs to the communicator, so any of its collectives reports it.
      const std::lock_guard lock(latest_mutex);
      if (latest && latest->isCompleted() && latest->exception()) std::rethrow_exception(latest->exception());
    } catch (const std::exception& error) {
      return failure_of(kCollectiveFailed, error);
    }
    return Failure{kFailed, fmt::format("{}; NCCL_DEBUG=WARN tells why", kCollectiveFailed)};
  }

  /// Runs `call`, and ends every rank if it fails. A c10d error usually means that another rank died.
  template <class Call>
  void guarded(const char* what, Call call) {
    try {
      call();
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      watchdog.fail(failure_of(what, error), true);
    }
  }

  template <class Call>
  void begin(Call call) {
    watchdog.begin_collective();
    ++begun;
    guarded(kCollectiveFailed, [&] {
      pending.push_back(call(*backend));
      if (device.is_cuda()) {
        const std::lock_guard lock(latest_mutex);
        latest = pending.back();
      }
      // Gloo copies what it scatters and gathers, and holds the copy until it is waited for.
      constexpr size_t kMostInFlight = 4;
      if (device.is_cpu() && pending.size() > kMostInFlight) wait_for_oldest();
    });
  }

  void wait_for_oldest() {
    const Stopwatch stopwatch;
    pending.front()->wait();
    pending.pop_front();
    waited_seconds += stopwatch.seconds();
  }

  /// Makes later work wait for the collectives up to `number`. NCCL's wait only orders the streams, so on a
  /// GPU the watchdog's timeout keeps running until the host waits too.
  void order_after(int64_t number) {
    guarded(kCollectiveFailed, [&] {
      while (begun - std::ssize(pending) < number) wait_for_oldest();
    });
    if (pending.empty() && !device.is_cuda()) watchdog.end_collectives();
  }

  /// Makes the host wait for the collectives up to that number.
  void wait(int64_t number) {
    if (device.is_cuda()) gpu::synchronize();
    order_after(number);
    guarded(kCollectiveFailed, [&] {
      const Stopwatch stopwatch;
      if (device.is_cuda()) gpu::synchronize();
      waited_seconds += stopwatch.seconds();
    });
    if (pending.empty()) watchdog.end_collectives();
  }

  static constexpr const char* kCollectiveFailed = "a collective failed";

  Stores stores;
  at::Device device = at::kCPU;
  c10::intrusive_ptr<c10d::Backend> backend;
  std::atomic<bool> is_connected = false;
  std::deque<c10::intrusive_ptr<c10d::Work>> pending;
  std::mutex latest_mutex;
  c10::intrusive_ptr<c10d::Work> latest;  ///< NCCL's latest collective, for find_error()
  int64_t begun = 0;
  double waited_seconds = 0;
  Watchdog watchdog;
};

void Collective::wait() const {
  if (group_ != nullptr) group_->connection_->wait(number_);
}

void Collective::wait_on_device() const {
  if (group_ != nullptr) group_->connection_->order_after(number_);
}

Group::Group(World world) : world_(std::move(world)) {}
Group::~Group() = default;

void Group::join(double timeout_seconds) {
  configure_nccl(world_);  // The environment may change only before any thread reads it.
  // c10d logs a stack trace for each refused or lost connection. NCCL's later errors are worth showing.
  const bool quiet = !environment("TORCH_CPP_LOG_LEVEL");
  if (quiet) FLAGS_caffe2_log_level = c10::GLOG_FATAL;
  connection_ = std::make_unique<Connection>(world_, open_stores(world_, timeout_seconds), timeout_seconds);
  if (quiet) FLAGS_caffe2_log_level = c10::GLOG_ERROR;
  if (const auto& attempt = connection_->stores.attempt) world_.is_restart |= attempt->number() > 1;
  defer_stop_signals();
}

void Group::connect(at::Device device) {
  Connection& connection = *connection_;
  connection.device = device;
  const Waiting waiting("waiting for the other ranks to join");
  connection.watchdog.begin_collective();
  connection.guarded(
      device.is_cuda()
          ? "the ranks cannot connect; NCCL_DEBUG=WARN tells more, and NCCL_SOCKET_IFNAME names the network"
          : "the ranks cannot connect; GLOO_SOCKET_IFNAME names the network",
      [&] {
        connection.backend = device.is_cuda() ? connect_nccl(connection.stores.collectives, world_, device)
                                              : connect_gloo(connection.stores.collectives, world_);
      });
  connection.is_connected = true;
  connection.watchdog.end_collectives();
  warm_up_collectives();
  // Not every one of torchrun's agents counts a restart.
  for (const bool restarts : all_gather(world_.is_restart)) world_.is_restart |= restarts;
}

void Group::warm_up_collectives() {
  // NCCL allocates the buffers of an algorithm when a message of its size first needs them. That must come
  // before the free memory is measured, and not at the first checkpoint.
  const at::Device device = connection_->device;
  for (const int64_t elements : {int64_t{1}, int64_t{1} << (device.is_cuda() ? 24 : 10)}) {
    const int64_t count = divide_up(elements, size());
    const at::Tensor whole = at::zeros({size() * count}, device);
    const at::Tensor part = whole.narrow(0, rank() * count, count);
    all_reduce(whole).wait();
    broadcast_into(whole).wait();
    reduce_scatter(whole, part).wait();
    all_gather_into(whole, part).wait();
    all_to_all(whole.clone(), whole, std::vector(size(), count), std::vector(size(), count)).wait();
  }
}

void Group::finish() {
  if (!connection_) return;
  barrier();
  connection_->watchdog.begin_collective();
  connection_->backend->shutdown();
  connection_->watchdog.finish();
  connection_.reset();
}

void Group::fail(const Failure& failure) { connection_->watchdog.fail(failure); }

void Group::defer_stops() {
  if (connection_) connection_->watchdog.leave_stops_to_caller();
  defer_stop_signals();
}

std::string Group::backend_name() const {
  if (!connection_) return "";
  return connection_->device.is_cuda() ? "NCCL" : "Gloo";
}

double Group::waited_seconds() const { return connection_ ? connection_->waited_seconds : 0; }

bool Group::is_busy() const { return connection_ && !connection_->pending.empty(); }

template <class Call>
Collective Group::begin(Call call) {
  if (!connection_) return {};
  connection_->begin(call);
  return {*this, connection_->begun};
}

Collective Group::all_reduce(const at::Tensor& whole) {
  std::vector<at::Tensor> tensors{whole};
  return begin([&](c10d::Backend& backend) { return backend.allreduce(tensors); });
}

Collective Group::reduce_scatter(at::Tensor whole, at::Tensor part) {
  return begin([&](c10d::Backend& backend) { return backend._reduce_scatter_base(part, whole); });
}

Collective Group::all_gather_into(at::Tensor whole, at::Tensor part) {
  return begin([&](c10d::Backend& backend) { return backend._allgather_base(whole, part); });
}

Collective Group::broadcast_into(const at::Tensor& whole, int root) {
  std::vector<at::Tensor> tensors{whole};
  c10d::BroadcastOptions options;
  options.rootRank = root;
  return begin([&](c10d::Backend& backend) { return backend.broadcast(tensors, options); });
}

at::Device Group::device() const { return connection_ ? connection_->device : at::kCPU; }

Collective Group::all_to_all(at::Tensor arrived, at::Tensor elements, std::vector<int64_t> sent_counts,
                             std::vector<int64_t> arrived_counts) {
  if (!connection_) arrived.copy_(elements);
  return begin([&](c10d::Backend& backend) {
    return backend.alltoall_base(arrived, elements, arrived_counts, sent_counts);
  });
}

Group::Bytes Group::to_cbor(const Json& value) { return Json::to_cbor(value); }
Json Group::from_cbor(const Bytes& bytes) { return Json::from_cbor(bytes); }

Group::Bytes Group::broadcast_bytes(const Bytes& bytes) {
  return receive_frames([&](int64_t length) {
    const at::Tensor framed = frame(bytes, length, connection_->device);
    broadcast_into(framed).wait();
    return framed.cpu().unsqueeze(0);
  })[0];
}

std::vector<Group::Bytes> Group::all_gather_bytes(const Bytes& bytes) {
  return receive_frames([&](int64_t length) {
    const at::Tensor own = frame(bytes, length, connection_->device);
    const at::Tensor all = own.new_empty({size() * length});
    all_gather_into(all, own).wait();
    return all.cpu().view({size(), length});
  });
}

void Group::barrier() {
  if (connection_) all_gather_bytes({});
}

void Group::barrier_without_timeout() {
  if (!connection_) return;
  connection_->watchdog.suspend_timeout(true);
  barrier();
  connection_->watchdog.suspend_timeout(false);
}

}  // namespace prefopt
