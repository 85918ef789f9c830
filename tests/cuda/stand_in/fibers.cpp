// Each thread of a block is a fiber, which runs until it must wait. A warp goes as far as it can before the
// next one starts, and the order of the warps alternates between blocks, so a missing barrier changes the
// result.
#include "fibers.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <utility>

stand_in::Index3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) unsigned char dynamic_shared_memory[stand_in::kSharedBytes];

namespace stand_in {
namespace {

constexpr int kLanes = 32;
constexpr size_t kStackBytes = (256 << 10) + 320;  // Uneven, to spread the stacks over the cache's sets.

struct Fiber {
  jmp_buf resume;
  bool exists;
  unsigned awaited_lanes;
};

/// Each mask has a bit for each lane.
struct Warp {
  unsigned live, runnable, exchanging;
  unsigned long long offered[kLanes], published[kLanes];
};

Fiber fibers[kMostThreads];
Warp warps[kMostThreads / kLanes];
jmp_buf scheduler;
const Entry* running_kernel;
const void* running_parameter;
const char* fault_reason;

Warp& this_warp() { return warps[threadIdx.x / kLanes]; }
unsigned this_lane_bit() { return 1u << threadIdx.x % kLanes; }

// Unlike swapcontext, _longjmp makes no system call.
void suspend() {
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  while (true) {
    running_kernel->run(running_parameter);
    this_warp().live &= ~this_lane_bit();
    suspend();
  }
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx = {thread, 0, 0};
  if (_setjmp(scheduler)) return;
  if (std::exchange(fibers[thread].exists, true)) _longjmp(fibers[thread].resume, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = new char[kStackBytes], .ss_size = kStackBytes};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

/// Wakes each group of lanes that has all arrived at an exchange.
void complete_exchanges(Warp& warp, const Fiber* lanes) {
  for (unsigned unseen = warp.exchanging; unseen;) {
    const unsigned mask = lanes[std::countr_zero(unseen)].awaited_lanes, group = mask & warp.live;
    unseen &= ~group;
    if (group & ~warp.exchanging) continue;
    for (int lane = 0; lane < kLanes; ++lane)
      if (mask >> lane & 1) warp.published[lane] = group >> lane & 1 ? warp.offered[lane] : 0;
    warp.exchanging &= ~group;
    warp.runnable |= group;
  }
}

void run_to_barrier(int index) {
  Warp& warp = warps[index];
  for (warp.runnable = warp.live; warp.runnable && !fault_reason;
       complete_exchanges(warp, &fibers[index * kLanes]))
    for (; warp.runnable && !fault_reason; warp.runnable &= warp.runnable - 1)
      resume(index * kLanes + std::countr_zero(warp.runnable));
  if (warp.exchanging && !fault_reason) fault_reason = "some lanes of a warp wait for others that never come";
}

}  // namespace

void block_barrier() { suspend(); }

const unsigned long long* warp_exchange(unsigned mask, unsigned long long value) {
  if (!(mask & this_lane_bit())) fault("a lane is missing from its own mask");
  Warp& warp = this_warp();
  warp.offered[threadIdx.x % kLanes] = value;
  warp.exchanging |= this_lane_bit();
  fibers[threadIdx.x].awaited_lanes = mask;
  suspend();
  return warp.published;
}

void fault(const char* reason) {
  fault_reason = reason;
  _longjmp(scheduler, 1);
}

const char* run_block(const Entry& kernel, const void* parameter) {
  running_kernel = &kernel;
  running_parameter = parameter;
  const int count = (blockDim.x + kLanes - 1) / kLanes;
  for (int i = 0; i < count; ++i)
    warps[i].live = ~0u >> (kLanes - std::min<int>(kLanes, blockDim.x - i * kLanes));
  while (!fault_reason && std::any_of(warps, warps + count, [](const Warp& warp) { return warp.live; }))
    for (int i = 0; i < count; ++i) run_to_barrier(blockIdx.x % 2 ? count - 1 - i : i);
  return fault_reason;
}

}  // namespace stand_in
