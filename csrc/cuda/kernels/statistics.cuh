// The gradient for a pair of layers of a Boltzmann machine. With X[r] = x[r] - m and Y[r] = w[r] (y[r] - n),
//
//   dw = X^T Y      dx = sum_r (w[r] - Y[r] . n) X[r]      dy = sum_r (1 - X[r] . m) Y[r]
//
// because the w[r] sum to zero. The first is an ordinary product.
#pragma once

#include "cuda/kernels/gibbs_turn.cuh"

namespace fl::cuda {

/// A block takes a row, and writes X[r], Y[r] and the two factors in brackets, which are `gains[2 r]` and
/// next.
template <class T>
FUSELET_DEVICE void center_rows(const T* data_x, const T* data_y, const T* data_shares, const T* model_x,
                                const T* model_y, const T* model_shares, const T* m, const T* n,
                                T* centered_x, T* centered_y, T* gains, long long data_rows, long long x_size,
                                long long y_size, bool x_moments) {
  const long long row = blockIdx.x;
  const bool is_data = row < data_rows;
  const long long own = is_data ? row : row - data_rows;
  const T *x = (is_data ? data_x : model_x) + own * x_size, *y = (is_data ? data_y : model_y) + own * y_size;
  const T* shares = is_data ? data_shares : model_shares;
  const T share = shares ? shares[own] : T(1) / T(is_data ? data_rows : gridDim.x - data_rows);
  const T weight = is_data ? -share : share;

  T along_m = 0, along_n = 0;
  for (long long i = threadIdx.x; i < x_size; i += blockDim.x) {
    const T offset = m ? m[i] : 0;
    along_m += (centered_x[row * x_size + i] = x[i] - offset) * offset;
  }
  for (long long j = threadIdx.x; j < y_size; j += blockDim.x) {
    const T offset = n ? n[j] : 0;
    along_n += (centered_y[row * y_size + j] = weight * (y[j] - offset)) * offset;
  }
  if (m) along_m = block_sum(along_m), along_n = block_sum(along_n);
  if (threadIdx.x > 0) return;
  gains[2 * row] = (x_moments ? weight : 0) - along_n;
  gains[2 * row + 1] = 1 - along_m;
}

/// A block takes 32 columns, of X if `blockIdx.y` is 0 and otherwise of Y. Its warps take turns through the
/// rows.
template <class T, int Warps>
FUSELET_DEVICE void sum_columns(const T* centered_x, const T* centered_y, const T* gains, T* dx, T* dy,
                                long long rows, long long x_size, long long y_size) {
  __shared__ double of_warp[Warps][kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const long long size = blockIdx.y ? y_size : x_size,
                  column = static_cast<long long>(blockIdx.x) * kWarpSize + lane;
  const T* centered = blockIdx.y ? centered_y : centered_x;
  T* out = blockIdx.y ? dy : dx;
  double sum = 0;
  if (column < size) {
#pragma unroll 8
    for (long long row = warp; row < rows; row += Warps)
      sum += gains[2 * row + blockIdx.y] * centered[row * size + column];
  }
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || column >= size || !out) return;
#pragma unroll
  for (int other = 1; other < Warps; ++other) sum += of_warp[other][lane];
  out[column] = sum;
}

}  // namespace fl::cuda
