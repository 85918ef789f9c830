// Running totals along the middle axis of x[outer, length, inner]. Each fibre is cut into segments of `span`
// elements, and `Lanes` threads, one or a warp, take a segment. A first launch, without `y`, stores the
// segments' totals. The second starts each segment from the totals before it.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "formulas/scan.h"

namespace fl::cuda {

template <ScanKind kind, class T, int Lanes>
FUSELET_DEVICE void scan(const T* x, typename formulas::TotalOf<T>::Type* totals, T* y, long long fibres,
                         long long length, long long inner, long long span, bool reversed) {
  using Total = typename formulas::TotalOf<T>::Type;
  const long long group = (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) / Lanes;
  const long long fibre = group % fibres, segment = group / fibres;
  const long long begin = segment * span, end = min(length, begin + span);
  if (begin >= length) return;
  const int lane = threadIdx.x % Lanes;
  const auto offset = [&](long long i) {
    return (fibre / inner * length + (reversed ? length - 1 - i : i)) * inner + fibre % inner;
  };
  const Total nothing = formulas::starting_total<kind>(x[offset(0)]);

  // Adds the lanes' values to `total`, in order, and gives each lane the total up to its own.
  Total total = nothing;
  const auto advance = [&](Total value) {
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) {
      const Total before = __shfl_sync(kAllLanes, value, lane - distance);
      if (lane >= distance) value = formulas::accumulate<kind>(before, value);
    }
    total = value = formulas::accumulate<kind>(total, value);
    if constexpr (Lanes > 1) total = __shfl_sync(kAllLanes, value, Lanes - 1);
    return value;
  };

  if (y) {
    Total earlier = nothing;
    for (long long other = lane; other < segment; other += Lanes)
      earlier = formulas::accumulate<kind>(earlier, totals[other * fibres + fibre]);
    if (segment > 0) advance(earlier);
  }
  constexpr int ahead = 4;
  for (long long first = begin; first < end; first += ahead * Lanes) {
    Total values[ahead];
#pragma unroll
    for (int k = 0; k < ahead; ++k) {
      const long long i = first + k * Lanes + lane;
      values[k] = i < end ? Total(x[offset(i)]) : nothing;
    }
#pragma unroll
    for (int k = 0; k < ahead; ++k) {
      const long long i = first + k * Lanes + lane;
      const Total value = advance(values[k]);
      if (y && i < end) y[offset(i)] = value;
    }
  }
  if (!y && lane == 0) totals[group] = total;
}

}  // namespace fl::cuda
