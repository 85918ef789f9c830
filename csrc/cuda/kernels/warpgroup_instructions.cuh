// The PTX instructions by which four warps of an sm_90a multiply together, asynchronously.
#pragma once

#include "cuda/kernels/warp_instructions.cuh"

#ifndef __CUDA_ARCH__
#include "emulated_warpgroup_instructions.h"
#else

namespace fl::cuda {

/// Lets the tensor cores see what this thread has stored in shared memory, once a barrier follows.
FUSELET_DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Keeps the compiler from moving a register's uses across this point.
FUSELET_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
FUSELET_DEVICE void pin(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }

template <class T, int N>
FUSELET_DEVICE void pin(T (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pin(values[i]);
}

FUSELET_DEVICE void begin_multiply_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUSELET_DEVICE void end_multiply_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all but the `Pending` latest groups.
template <int Pending>
FUSELET_DEVICE void await_multiply_groups() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Starts eight TF32 `multiply_fragments` with one `a`. Their 64 lines of b are rows of 128 bytes in shared
/// memory, from a multiple of 1024 bytes on, with the 16-byte pieces of row r swapped by `piece ^ r % 8`. `b`
/// is the address of row 0 plus the bytes of depth to skip, and is the same in all four warps.
FUSELET_DEVICE void start_multiply(float (*sums)[4], const unsigned (&a)[4], unsigned b) {
  constexpr unsigned long long kSwizzled = 1ull << 62, kEightRows = 1024ull / 16 << 32,
                               kUnusedStride = 1 << 16;
  const unsigned long long descriptor = kSwizzled | kEightRows | (b / 16 + unsigned{kUnusedStride});
#define FUSELET_SUMS(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, 1, 1, 1;"
      : FUSELET_SUMS(0), FUSELET_SUMS(1), FUSELET_SUMS(2), FUSELET_SUMS(3), FUSELET_SUMS(4), FUSELET_SUMS(5),
        FUSELET_SUMS(6), FUSELET_SUMS(7)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
#undef FUSELET_SUMS
}

}  // namespace fl::cuda
#endif
