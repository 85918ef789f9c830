// Gathers and scatters. `axes` holds four words for each axis, innermost first: its size, and its strides in
// the table, the index and the items.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "cuda/kernels/status.h"

namespace fl::cuda {

struct Offsets {
  long long table, index, items;
};

template <int Rank, class Index>
FUSELET_DEVICE Offsets offsets_of(Index position, const Word* axes) {
  Offsets offsets{};
#pragma unroll
  for (int axis = 0; axis < Rank; ++axis, axes += 4) {
    const Index size = axes[0].bits, digit = axis + 1 < Rank ? position % size : position;
    position /= size;
    offsets.table += digit * axes[1].bits;
    offsets.index += digit * axes[2].bits;
    offsets.items += digit * axes[3].bits;
  }
  return offsets;
}

template <class T, class Index, int Rank>
FUSELET_DEVICE void gather(const T* table, const long long* index, T* items, const Word* axes, Index count,
                           long long axis_stride) {
  const Index position = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (position >= count) return;
  const Offsets at = offsets_of<Rank>(position, axes);
  items[at.items] = table[at.table + index[at.index] * axis_stride];
}

/// A fibre is the items along the indexed axis. It is walked in order by each of `owners` groups of `Lanes`
/// threads, and a group applies only the items whose index is its own modulo `owners`, a power of two. One
/// group thus makes all the changes to an element of the table, in the items' order, with no atomics.
/// Given a `guard`, it changes nothing once a check has failed.
template <class T, bool Add, int Lanes, int Rank>
FUSELET_DEVICE void scatter(T* table, const long long* index, const T* items, const Word* axes,
                            long long fibres, long long owners, long long length, long long axis_stride,
                            long long index_stride, long long item_stride, const Status* guard) {
  if (guard && guard->failed) return;
  const unsigned long long group = (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) / Lanes;
  const long long owner = group / fibres;
  if (owner >= owners) return;
  const Offsets at = offsets_of<Rank>(group % fibres, axes);
  const auto apply = [&](long long target, T item) {
    T& element = table[at.table + target * axis_stride];
    element = Add ? T(element + item) : item;
  };
  const auto target_of = [&](long long i) { return i < length ? index[at.index + i * index_stride] : -1; };
  const auto owned = [&](long long target) { return target >= 0 && (target & (owners - 1)) == owner; };

  if constexpr (Lanes == 1) {
    constexpr int ahead = 8;
    for (long long first = 0; first < length; first += ahead) {
      long long targets[ahead];
#pragma unroll
      for (int i = 0; i < ahead; ++i) targets[i] = target_of(first + i);
#pragma unroll
      for (int i = 0; i < ahead; ++i)
        if (owned(targets[i])) apply(targets[i], items[at.items + (first + i) * item_stride]);
    }
  } else {
    // The lanes read 32 items at once. Of those with one target, the first lane combines them and applies
    // them.
    const int lane = threadIdx.x % kWarpSize;
    for (long long first = 0; first < length; first += kWarpSize) {
      const long long target = target_of(first + lane);
      const bool mine = owned(target);
      const T item = mine ? items[at.items + (first + lane) * item_stride] : T{};
      T total = item;
      bool leads = mine;
      for (unsigned rest = __ballot_sync(kAllLanes, mine); rest != 0; rest &= rest - 1) {
        const int other = __ffs(rest) - 1;
        const bool same = __shfl_sync(kAllLanes, target, other) == target;
        const T theirs = __shfl_sync(kAllLanes, +item, other);
        if (same && other < lane) leads = false;
        if (same && other > lane) total = Add ? T(total + theirs) : theirs;
      }
      if (leads) apply(target, total);
      __syncwarp();
    }
  }
}

}  // namespace fl::cuda
