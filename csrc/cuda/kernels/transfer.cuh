// Copies that the executor adds to a plan.
#pragma once

#include "cuda/kernels/prelude.cuh"

namespace fl::cuda {

/// The first kernel of a graph: one block moves the launch's arguments from the pinned ring to the argument
/// block. `cursor` holds their address, and their first word says where those of the next launch will be.
/// Kernels read the block before they await their predecessors, so none may start until this one ends.
FUSELET_DEVICE void fetch_arguments(Word* block, Word* cursor, int count) {
  const volatile unsigned long long* ring = *cursor;
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += blockDim.x) (i == 0 ? *cursor : block[i]) = {ring[i]};
  __threadfence();
}

/// Copies `count` packs of `Bytes` bytes.
template <int Bytes>
FUSELET_DEVICE void copy_packs(unsigned char* to, const unsigned char* from, long long count) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) store(to + i * Bytes, load<Bytes>(from + i * Bytes));
}

}  // namespace fl::cuda
