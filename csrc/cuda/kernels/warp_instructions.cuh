// The PTX instructions under the tiled product, for sm_80 and later. In the comments, a lane is 4 g + t.
#pragma once

#include "cuda/kernels/prelude.cuh"

#ifndef __CUDA_ARCH__
#include "emulated_warp_instructions.h"
#else

namespace fl::cuda {

FUSELET_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of 4, 8 or 16 aligned bytes to shared memory, or of zeros unless `inside`.
template <int Bytes, bool Reread>
FUSELET_DEVICE void start_copy(void* to, const void* from, bool inside) {
  const unsigned address = shared_address(to), bytes = inside ? Bytes : 0;
  if constexpr (Bytes == 16 && !Reread) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(Bytes),
                 "r"(bytes));
  }
}

FUSELET_DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's `Pending` latest groups.
template <int Pending>
FUSELET_DEVICE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Loads `Count` matrices of 8 rows by 16 bytes. Lane 8 i + r names row r of matrix i. Each lane gets word t
/// of row g, or, if transposed, half-word g of rows 2 t and 2 t + 1.
template <bool Transposed, int Count>
FUSELET_DEVICE void load_matrices(unsigned (&words)[Count], const void* row) {
#define FUSELET_LOAD_MATRICES(suffix)                                                         \
  if constexpr (Count == 4) {                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])             \
                 : "r"(shared_address(row)));                                                 \
  } else {                                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" suffix ".shared.b16 {%0, %1}, [%2];"         \
                 : "=r"(words[0]), "=r"(words[1])                                             \
                 : "r"(shared_address(row)));                                                 \
  }
  if constexpr (Transposed) {
    FUSELET_LOAD_MATRICES(".trans")
  } else {
    FUSELET_LOAD_MATRICES("")
  }
#undef FUSELET_LOAD_MATRICES
}

/// sums[16, 8] += a[16, depth] b[8, depth], over 32 bytes of depth. A lane's `a` holds word t of lines g and
/// g + 8, then word t + 4 of those lines, and its `b` words t and t + 4 of line g. Its sums are columns 2 t
/// and 2 t + 1 of row g, then of row g + 8. Floats are cut short to TF32.
template <class T>
FUSELET_DEVICE void multiply_fragments(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#define FUSELET_MULTIPLY(shape, type)                                        \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (same_type<T, float>) {
    FUSELET_MULTIPLY("m16n8k8", "tf32");
  } else {
    FUSELET_MULTIPLY("m16n8k16", "bf16");
  }
#undef FUSELET_MULTIPLY
}

}  // namespace fl::cuda
#endif
