// out[p, m, n] = sum over k of a[p, m, k] b[p, k, n], with a dense `out`. Sizes are run-time values.
#pragma once

#include "cuda/kernels/product.cuh"

namespace fl::cuda {

/// Each operand's `stride` is the one of its two that is not 1.
template <class Config>
FUSELET_DEVICE void matmul(void* out, long long count, const typename Config::T* bias, bool relu,
                           const typename Config::T* a, const typename Config::T* b, long long m, long long n,
                           long long k, long long a_batch_stride, long long a_stride,
                           long long b_batch_stride, long long b_stride) {
  using Index = typename Config::Index;
  constexpr Tiling tiling = Config::tiling;
  const TileOrigin<Config> origin(m, n);
  const auto view = [&](bool depth_contiguous, Index lines, Index batch_stride, Index stride) {
    return Strided<Index>{origin.product * batch_stride, depth_contiguous ? lines : Index(k),
                          depth_contiguous ? Index(k) : lines, stride};
  };
  const Strided<Index> left = view(tiling.a.depth_contiguous, m, a_batch_stride, a_stride);
  const Strided<Index> right = view(tiling.b.depth_contiguous, n, b_batch_stride, b_stride);
  tiled_product(TileOfA<Config, Strided<Index>>{a, left, origin.m},
                TileOfB<Config, Strided<Index>>{b, right, origin.n}, Index(k), origin,
                Strided<Index>{origin.product * Index(m * n), Index(m), Index(n), Index(n)},
                {out, count, bias, relu});
}

}  // namespace fl::cuda
