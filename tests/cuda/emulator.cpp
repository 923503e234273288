#include "cuda/emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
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

/// What a lane shows to its warp.
using Offer = std::array<uint32_t, 6>;

struct Copy {
  uint4* to;
  uint4 value;
  size_t group;
};

struct Fiber {
  Place context{};
  std::vector<char> stack = std::vector<char>(size_t{32} << 10);
  State state = State::ready;
  Offer offered{};
  std::vector<Copy> copies;
  size_t committed = 0;
};

struct Block {
  Place scheduler{};
  std::vector<Fiber> fibers;
  std::array<Offer, kWarp> offers{};  ///< of the running warp's latest shuffle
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
    for (unsigned lane = 0; lane < kWarp; ++lane) block().offers[lane] = warp[lane].offered;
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

const std::array<Offer, kWarp>& share_in_warp(const Offer& own) {
  block().fibers[threadIdx.x].offered = own;
  pause_as(State::at_shuffle);
  return block().offers;
}

/// One of the two bf16 values of a register.
uint32_t half_of(uint32_t pair, unsigned index) { return (pair >> (16 * (index % 2))) & 0xFFFF; }

}  // namespace

Settings& settings() {
  static Settings the_settings;
  return the_settings;
}

void run(unsigned blocks, unsigned threads, void* stream, std::initializer_list<Argument> arguments,
         const std::function<void()>& kernel) {
  if (settings().observer != nullptr) return settings().observer(arguments);
  std::vector<uintptr_t> words;
  for (const Argument& argument : arguments) {
    for (size_t at = 0; at + sizeof(uintptr_t) <= argument.bytes.size(); at += sizeof(uintptr_t))
      std::memcpy(&words.emplace_back(), &argument.bytes[at], sizeof(uintptr_t));
  }
  on_launch(words);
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
  const auto& offers = share_in_warp({static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)});
  const Offer& other = offers[(threadIdx.x % kWarp) ^ distance];
  return other[0] | (uint64_t{other[1]} << 32);
}

void wait_for_other_block() {
  std::fputs("a block waits for one that has not started\n", stderr);
  std::abort();
}

void copy_async(uint4* to, uint4 value) {
  Fiber& fiber = block().fibers[threadIdx.x];
  fiber.copies.push_back({to, value, fiber.committed});
  *to = {~0U, ~0U, ~0U, ~0U};
}

void commit_copies() { ++block().fibers[threadIdx.x].committed; }

void wait_for_copies(size_t pending) {
  Fiber& fiber = block().fibers[threadIdx.x];
  std::erase_if(fiber.copies, [&](const Copy& copy) {
    const bool is_due = copy.group + pending < fiber.committed;
    if (is_due) *copy.to = copy.value;
    return is_due;
  });
}

void load_matrices(uint4 row, bool transposes, uint32_t* fragment) {
  const auto& rows = share_in_warp({row.x, row.y, row.z, row.w});
  const unsigned line = threadIdx.x % kWarp / 4, pair = threadIdx.x % 4;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto column = [&](unsigned of) { return half_of(rows[8 * matrix + of][line / 2], line); };
    fragment[matrix] =
        transposes ? column(2 * pair) | (column(2 * pair + 1) << 16) : rows[8 * matrix + line][pair];
  }
}

void multiply_add(const std::array<uint32_t, 6>& factors, float* sums) {
  const auto& lanes = share_in_warp(factors);
  const auto value = [&](unsigned line, unsigned depth, unsigned index) {
    return std::bit_cast<float>(half_of(lanes[4 * line + depth % 8 / 2][index], depth) << 16);
  };
  for (unsigned own = 0; own < 4; ++own) {
    const unsigned row = threadIdx.x % kWarp / 4, column = threadIdx.x % 4 * 2 + own % 2;
    for (unsigned depth = 0; depth < 16; ++depth)
      sums[own] += value(row, depth, own / 2 + depth / 8 * 2) * value(column, depth, 4 + depth / 8);
  }
}

}  // namespace emulator
