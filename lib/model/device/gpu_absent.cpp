#include <stdexcept>

#include "model/device/gpu.h"

namespace prefopt::gpu {
namespace {

[[noreturn]] void absent() { throw std::logic_error(unavailable_reason()); }

}  // namespace

std::string unavailable_reason(int /*index*/) {
  return "this build has no CUDA; `scripts/setup --cuda` makes one that has";
}

int count() { return 0; }
void* current_stream() { return nullptr; }
void try_synchronize() noexcept {}
void begin_range(const char* /*name*/) {}
void end_range() {}
void forbid_split_k(bool /*is_forbidden*/) {}

void start(int /*index*/) { absent(); }
std::string name() { absent(); }
void synchronize() { absent(); }
void release_cache() {}
void reset_peak() {}
bool shares_host_memory() { absent(); }
int64_t free_bytes() { absent(); }
void limit_bytes(int64_t /*bytes*/) { absent(); }
int64_t peak_bytes() { absent(); }
std::function<void()> capture(const std::function<void()>& /*body*/) { absent(); }
Recorder transient_recorder() { absent(); }

}  // namespace prefopt::gpu
