// The main loop in which each warp multiplies on its own. It holds M by N fragments of sums, and lane 4 g + t
// has columns 2 t and 2 t + 1 of rows g and g + 8 of each, whichever unit does the arithmetic.
#pragma once

#include "cuda/kernels/staging.cuh"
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

/// Sums stages [first, last) into shared memory: a tile for each warp along k, with rows `Pitch` apart.
template <class Config, int Pitch, class A, class B, class Index>
FUSELET_DEVICE void multiply_in_warps(const A& a, const B& b, Index first, Index last) {
  using T = typename Config::T;
  using Sum = Arithmetic<T>;
  constexpr Tiling tiling = Config::tiling;
  constexpr bool exact = tiling.unit == Unit::Exact;
  constexpr int M = tiling.fragments_m, N = tiling.fragments_n, lead = tiling.stages - 1;
  constexpr int step = depth_step(!exact, sizeof(T));
  const unsigned warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int warp_n = warp % tiling.warps_n * N * kFragmentN;
  const int warp_m = warp / tiling.warps_n % tiling.warps_m * M * kFragmentM;
  const int warp_k = warp / (tiling.warps_n * tiling.warps_m) % tiling.warps_k;
  const Ring<T, Index, A, tiling.a.buffers, tiling.depth> a_ring{a, dynamic_shared<T>(), first};
  const Ring<T, Index, B, tiling.b.buffers, tiling.depth> b_ring{
      b, a_ring.buffers + tiling.a.buffers * A::kElements, first};

  Sum sums[M][N][4] = {};
#pragma unroll 1
  for (Index loading = first; loading < last + lead; ++loading) {
    const bool primed = loading >= first + lead;
    if (primed) {
      await_copy_groups<lead - 1>();
      __syncthreads();
    }
    if (loading < last) {
      a_ring.load(loading);
      b_ring.load(loading);
    }
    end_copy_group();
    if (!primed) continue;

    const Index stage = loading - lead;
    const Stage<T, Index, A> left{a, a_ring.buffer(stage), stage * tiling.depth, warp_m};
    const Stage<T, Index, B> right{b, b_ring.buffer(stage), stage * tiling.depth, warp_n};
    [[maybe_unused]] constexpr int unrolled = (exact ? 32 : 320) / (M * N) + 1;
#pragma unroll unrolled
    for (int d = 0; d < tiling.depth; d += tiling.warps_k * step) {
      if constexpr (exact) {
        multiply_exactly(sums, left, right, d + warp_k * step);
      } else {
        multiply_on_tensor_cores<T>(sums, left, right, d + warp_k * step);
      }
    }
  }
  await_copy_groups<0>();
  __syncthreads();

  Sum* const corner =
      dynamic_shared<Sum>() + (warp_k * tiling.tile_m() + warp_m + lane / 4) * Pitch + warp_n + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 2 * M; ++i) {
#pragma unroll
    for (int n = 0; n < N; ++n)
      store<2>(corner + i * 8 * Pitch + n * kFragmentN,
               {sums[i / 2][n][i % 2 * 2], sums[i / 2][n][i % 2 * 2 + 1]});
  }
}

}  // namespace fl::cuda
