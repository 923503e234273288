#include "cuda/emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <vector>

emulator::Index threadIdx;
emulator::Index blockIdx;
emulator::Index gridDim;

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;

enum class State : uint8_t { ready, at_shuffle, at_barrier, done };

/// Where a stack goes on, as __builtin_setjmp stores it.
using Place = std::array<void*, 5>;

struct Fiber {
  Place context{};
  std::vector<char> stack = std::vector<char>(size_t{32} << 10);
  State state = State::ready;
  uint64_t offered = 0;
  uint64_t received = 0;
  int distance = 0;
};

struct Block {
  Place scheduler{};
  std::vector<Fiber> fibers;
  const std::function<void()>* kernel = nullptr;
};

Block& block() {
  static Block the_block;
  return the_block;
}

[[gnu::noinline]] void jump_to(Place& place) { __builtin_longjmp(place.data(), 1); }

/// Not swapcontext, which makes a system call each time. AddressSanitizer also wraps that and longjmp to
/// clear the whole stack's shadow, which hides overruns.
[[gnu::noinline]] void switch_to(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

void pause_as(State state) {
  Fiber& fiber = block().fibers[threadIdx.x];
  fiber.state = state;
  switch_to(fiber.context, block().scheduler);
}

void fiber_main() {
  pause_as(State::ready);
  for (;;) {
    (*block().kernel)();
    pause_as(State::done);
  }
}

/// Runs a thread's fiber up to its first pause.
void start(unsigned thread) {
  std::vector<char>& stack = block().fibers[thread].stack;
  ucontext_t entry{};
  ::getcontext(&entry);
  entry.uc_stack.ss_sp = stack.data();
  entry.uc_stack.ss_size = stack.size();
  ::makecontext(&entry, fiber_main, 0);
  threadIdx.x = thread;
  if (__builtin_setjmp(block().scheduler.data()) == 0) ::setcontext(&entry);
}

unsigned in_order(unsigned index, unsigned count) { return settings().reversed ? count - 1 - index : index; }

bool all_are(std::span<const Fiber> fibers, State state) {
  return std::ranges::all_of(fibers, [&](const Fiber& fiber) { return fiber.state == state; });
}

/// Runs a warp as far as it can get without the others: through its shuffles, up to a barrier or its end.
void run_warp(unsigned first) {
  const std::span<Fiber> warp = std::span(block().fibers).subspan(first, kWarp);
  do {
    for (unsigned index = 0; index < kWarp; ++index) {
      threadIdx.x = first + in_order(index, kWarp);
      switch_to(block().scheduler, block().fibers[threadIdx.x].context);
    }
    for (unsigned lane = 0; lane < kWarp; ++lane)
      warp[lane].received = warp[lane ^ warp[lane].distance].offered;
  } while (all_are(warp, State::at_shuffle));
}

void run_block(unsigned threads) {
  do {
    for (unsigned warp = 0; warp < threads / kWarp; ++warp) run_warp(in_order(warp, threads / kWarp) * kWarp);
  } while (all_are(block().fibers, State::at_barrier));
  if (all_are(block().fibers, State::done)) return;
  block().fibers.clear();
  throw std::logic_error("the threads of a block wait in different places");
}

}  // namespace

Settings& settings() {
  static Settings the_settings;
  return the_settings;
}

void run(unsigned blocks, unsigned threads, void* stream, const std::function<void()>& kernel) {
  if (block().fibers.size() != threads) {
    block().fibers = std::vector<Fiber>(threads);
    for (unsigned thread = 0; thread < threads; ++thread) start(thread);
  }
  settings().last_stream = stream;
  block().kernel = &kernel;
  gridDim.x = std::min(blocks, settings().most_blocks);
  for (unsigned index = 0; index < gridDim.x; ++index) {
    blockIdx.x = in_order(index, gridDim.x);
    run_block(threads);
  }
}

void wait_for_block() { pause_as(State::at_barrier); }

uint64_t exchange_in_warp(uint64_t bits, int distance) {
  Fiber& fiber = block().fibers[threadIdx.x];
  fiber.offered = bits;
  fiber.distance = distance;
  pause_as(State::at_shuffle);
  return fiber.received;
}

}  // namespace emulator
