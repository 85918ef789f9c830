// For each row of logits[rows, classes], with top = max over c of logits[c] and e[c] = exp(logits[c] - top):
//   forward    out    = log(sum of e) - (logits[label] - top)
//   backward   out[c] = (e[c] / sum of e - [c == label]) * loss_grad
// `Lanes` neighbouring threads share a row: part of a warp, or else the whole block.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "formulas/elementwise.h"

namespace fl::cuda {

/// Gives every thread of a row the combination of all their values.
template <int Lanes, class T, class Combine>
FUSELET_DEVICE T across_row(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < Lanes && distance < kWarpSize; distance *= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  if constexpr (Lanes > kWarpSize) {
    __shared__ T of_warp[Lanes / kWarpSize];
    if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = value;
    __syncthreads();
    value = of_warp[0];
#pragma unroll
    for (int warp = 1; warp < Lanes / kWarpSize; ++warp) value = combine(value, of_warp[warp]);
    __syncthreads();
  }
  return value;
}

/// A null `loss_grad` selects the forward pass.
template <class T, int Lanes>
FUSELET_DEVICE void cross_entropy(const T* logits, const long long* labels, const T* loss_grad, T* out,
                                  long long rows, long long classes) {
  const long long wanted = (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) / Lanes;
  const long long row = wanted < rows ? wanted : rows - 1;  // Spare threads must still join the shuffles.
  const int lane = threadIdx.x % Lanes;
  const long long label = labels[row];
  const T scale = loss_grad ? loss_grad[row] : 0;
  logits += row * classes;

  T top = logits[0], total = 0;
  for (long long c = lane; c < classes; c += Lanes) top = formulas::maximum(top, logits[c]);
  top = across_row<Lanes>(top, [](T a, T b) { return formulas::maximum(a, b); });
  for (long long c = lane; c < classes; c += Lanes) total += formulas::exp(logits[c] - top);
  total = across_row<Lanes>(total, [](T a, T b) { return a + b; });
  if (wanted >= rows) return;

  if (loss_grad) {
    for (long long c = lane; c < classes; c += Lanes)
      out[row * classes + c] =
          label < 0 ? 0 : (formulas::exp(logits[c] - top) / total - T(c == label)) * scale;
  } else if (lane == 0) {
    out[row] = label < 0 ? 0 : formulas::log(total) - (logits[label] - top);
  }
}

}  // namespace fl::cuda
