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

struct Fiber {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(size_t{32} << 10);
  State state = State::ready;
  uint64_t offered = 0;
  uint64_t received = 0;
  int distance = 0;
};

struct Block {
  ucontext_t scheduler{};
  std::vector<Fiber> fibers;
  const std::function<void()>* kernel = nullptr;
};

Block& block() {
  static Block the_block;
  return the_block;
}

/// Not swapcontext: AddressSanitizer wraps it to clear the whole stack's shadow, which is slow and hides
/// overruns.
void switch_to(ucontext_t& from, const ucontext_t& to) {
  volatile bool resumed = false;
  ::getcontext(&from);
  if (resumed) return;
  resumed = true;
  ::setcontext(&to);
}

void pause_as(State state) {
  Fiber& fiber = block().fibers[threadIdx.x];
  fiber.state = state;
  switch_to(fiber.context, block().scheduler);
}

void fiber_main() {
  for (;;) {
    (*block().kernel)();
    pause_as(State::done);
  }
}

void start(Fiber& fiber) {
  ::getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = fiber.stack.data();
  fiber.context.uc_stack.ss_size = fiber.stack.size();
  ::makecontext(&fiber.context, fiber_main, 0);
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
    std::ranges::for_each(block().fibers, start);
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
