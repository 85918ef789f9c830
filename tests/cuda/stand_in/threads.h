// What the kernels' code and the stand-in driver share.
#pragma once

namespace stand_in {

struct Index3 {
  unsigned x, y, z;
};

/// What the driver finds beside each kernel.
struct Entry {
  void (*run)(const void* parameter);
  unsigned long parameter_bytes;
};

void block_barrier();
/// Waits for the lanes in `mask`, and returns the `value` of each of the warp's lanes.
const unsigned long long* warp_exchange(unsigned mask, unsigned long long value);
/// Ends the launch. As on a GPU, every later call to the driver fails.
[[noreturn]] void fault(const char* reason);

}  // namespace stand_in

extern stand_in::Index3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) extern unsigned char dynamic_shared_memory[];
