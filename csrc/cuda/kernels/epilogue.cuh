// The last stage of a product: adding up partial sums, then the bias, then a ReLU that keeps NaN.
#pragma once

#include "cuda/kernels/prelude.cuh"

namespace fl::cuda {

/// Zeros if `bias` is null.
template <int N, class T, class Index>
FUSELET_DEVICE Pack<Arithmetic<T>, N> load_bias(const T* bias, Index column) {
  Pack<Arithmetic<T>, N> values{};
  if (!bias) return values;
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = bias[column + i];
  return values;
}

template <class T, class Sum, int N>
FUSELET_DEVICE Pack<T, N> finish(const Pack<Sum, N>& sums, const Pack<Arithmetic<T>, N>& bias, bool relu) {
  Pack<T, N> results;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Arithmetic<T> value = sums[i] + bias[i];
    results[i] = relu && value < 0 ? 0 : value;
  }
  return results;
}

template <int N, class T>
FUSELET_DEVICE void add_to(Pack<T, N>& total, const Pack<T, N>& part) {
#pragma unroll
  for (int i = 0; i < N; ++i) total[i] += part[i];
}

/// Finishes a split product: out[i] = relu(bias[i % columns] + sum over s of partials[s, i]). `Slices`
/// threads share each vector of results. `count` is below 2^32.
template <class T, int Vector, int Slices, int Threads>
FUSELET_DEVICE void sum_partials(const Arithmetic<T>* partials, int splits, long long count, T* out,
                                 const T* bias, unsigned columns, bool relu) {
  constexpr int across = Threads / Slices;
  __shared__ Pack<Arithmetic<T>, Vector> totals[Threads];
  const long long i = (static_cast<long long>(blockIdx.x) * across + threadIdx.x % across) * Vector;
  const auto offsets = load_bias<Vector>(bias, static_cast<unsigned>(i) % columns);
  Pack<Arithmetic<T>, Vector> total{};
  if (i < count) {
#pragma unroll 8
    for (int s = threadIdx.x / across; s < splits; s += Slices)
      add_to(total, load<Vector>(partials + s * count + i));
  }
  if constexpr (Slices > 1) {
    totals[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x >= across) return;
#pragma unroll
    for (int slice = 1; slice < Slices; ++slice) add_to(total, totals[slice * across + threadIdx.x]);
  }
  if (i < count) store(out + i, finish<T>(total, offsets, relu));
}

/// For results that a library has stored.
template <class T, int Vector, class Index>
FUSELET_DEVICE void apply_epilogue(T* out, Index count, const T* bias, Index columns, bool relu) {
  const Index i = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * Vector;
  if (i >= count) return;
  store(out + i, finish<T>(load<Vector>(out + i), load_bias<Vector>(bias, i % columns), relu));
}

}  // namespace fl::cuda
