// y[n, d, h, w, c] = sum over i, j, k of D[d, i] H[h, j] W[w, k] x[n, i, j, k, c], with sparse D, H and W. A
// thread computes `Width` neighbouring channels of one pixel, and `packs` of those make up the pixel.
#pragma once

#include "cuda/kernels/prelude.cuh"

namespace fl::cuda {

template <class T, int Width, class Index>
FUSELET_DEVICE void resample(T* y, const T* x, const long long* starts, const long long* sources,
                             const T* weights, Index count, Index packs, long long in_depth,
                             long long in_height, long long in_width, Index depth, Index height,
                             Index width) {
  const Index at = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= count) return;
  const Index pixel = at / packs, line = pixel / width, plane = line / height;
  const long long *d = starts + plane % depth, *h = starts + depth + line % height,
                  *w = starts + depth + height + pixel % width;
  Pack<T, Width> sum{};
  for (long long i = d[0]; i < d[1]; ++i) {
    for (long long j = h[0]; j < h[1]; ++j) {
      const long long from = ((plane / depth * in_depth + sources[i]) * in_height + sources[j]) * in_width;
      for (long long k = w[0]; k < w[1]; ++k) {
        const T weight = weights[i] * weights[j] * weights[k];
        const Pack<T, Width> term = load<Width>(x + ((from + sources[k]) * packs + at % packs) * Width);
#pragma unroll
        for (int c = 0; c < Width; ++c) sum[c] += weight * term[c];
      }
    }
  }
  store(y + static_cast<long long>(at) * Width, sum);
}

}  // namespace fl::cuda
