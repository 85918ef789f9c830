// One warp's part of a product: M by N fragments of sums, in the registers of its lanes. Lane 4 g + t holds
// columns 2 t and 2 t + 1 of rows g and g + 8 of each fragment, whichever unit does the arithmetic.
#pragma once

#include "cuda/kernels/tiling.h"
#include "cuda/kernels/warp_instructions.cuh"
#include "formulas/elementwise.h"

namespace fl::cuda {

/// One stage of an operand in shared memory, from a warp's first line on.
template <class T, class Index, class Staged>
struct Stage {
  static constexpr bool kDepthContiguous = Staged::kDepthContiguous;
  const Staged& staged;
  const T* buffer;
  Index k;
  int first_line;

  FUSELET_DEVICE const T* at(int line, int depth) const {
    return buffer + (staged.stage_offset(k) + staged.line_offset(first_line + line)) +
           staged.depth_offset(k, depth);
  }
};

/// Tensor cores cut a float short, which would shrink every product. Scaling by this adds half a TF32 unit on
/// average in one instruction, and changes no value that fits TF32, infinity and NaN included.
inline constexpr float kTf32Rounding = 1 + 0.7213f / 2048;

/// Loads 4 `Count` lines at one step of depth, as `multiply_fragments` wants them.
template <class T, int Count, class Source>
FUSELET_DEVICE void load_fragment(unsigned (&words)[Count], const Source& source, int line, int depth) {
  constexpr int groups = Count / 2, half = 16 / sizeof(T);
  const unsigned lane = threadIdx.x % kWarpSize, matrix = lane / 8 % Count;
  if constexpr (Source::kDepthContiguous) {
    load_matrices<false>(words, source.at(line + lane % (8 * groups), depth) + matrix / groups * half);
  } else if constexpr (sizeof(T) == 2) {
    load_matrices<true>(words,
                        source.at(line + matrix % groups * 8, depth + matrix / groups * half + lane % 8));
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      words[i] =
          __float_as_uint(*source.at(line + i % groups * 8 + lane / 4, depth + i / groups * half + lane % 4));
  }
  if constexpr (same_type<T, float>) {
#pragma unroll
    for (int i = 0; i < Count; ++i) words[i] = __float_as_uint(__uint_as_float(words[i]) * kTf32Rounding);
  }
}

template <class T, int M, int N, class A, class B>
FUSELET_DEVICE void multiply_on_tensor_cores(float (&sums)[M][N][4], const A& a, const B& b, int depth) {
  unsigned left[M][4];
#pragma unroll
  for (int m = 0; m < M; ++m) load_fragment<T>(left[m], a, m * kFragmentM, depth);
#pragma unroll
  for (int n = 0; n < N; ++n) {
    unsigned right[2];
    load_fragment<T>(right, b, n * kFragmentN, depth);
#pragma unroll
    for (int m = 0; m < M; ++m) multiply_fragments<T>(sums[m][n], left[m], right);
  }
}

/// One line at one step of depth.
template <class T, class Source>
FUSELET_DEVICE auto load_line(const Source& source, int line, int depth) {
  constexpr int step = depth_step(false, sizeof(T));
  if constexpr (Source::kDepthContiguous) {
    return load<step>(source.at(line, depth));
  } else {
    Pack<T, step> values;
#pragma unroll
    for (int d = 0; d < step; ++d) values[d] = *source.at(line, depth + d);
    return values;
  }
}

template <class T, int M, int N, class A, class B>
FUSELET_DEVICE void multiply_exactly(T (&sums)[M][N][4], const A& a, const B& b, int depth) {
  constexpr int step = depth_step(false, sizeof(T));
  const unsigned lane = threadIdx.x % kWarpSize;
  Pack<T, step> left[2 * M];
#pragma unroll
  for (int i = 0; i < 2 * M; ++i) left[i] = load_line<T>(a, i * 8 + lane / 4, depth);
#pragma unroll
  for (int j = 0; j < 2 * N; ++j) {
    const Pack<T, step> right = load_line<T>(b, j / 2 * kFragmentN + lane % 4 * 2 + j % 2, depth);
#pragma unroll
    for (int d = 0; d < step; ++d) {
#pragma unroll
      for (int i = 0; i < 2 * M; ++i) {
        T& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
        sum = formulas::mul_add(left[i][d], right[d], sum);
      }
    }
  }
}

}  // namespace fl::cuda
