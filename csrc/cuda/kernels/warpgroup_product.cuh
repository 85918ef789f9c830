// The TF32 main loop for sm_90a. Groups of four warps multiply a from their registers by b in shared memory,
// while they stage what comes next. The tensor cores read b only with its depth contiguous, so it travels
// through registers, where it is rounded and, if need be, transposed.
#pragma once

#include "cuda/kernels/staging.cuh"
#include "cuda/kernels/warp_product.cuh"
#include "cuda/kernels/warpgroup_instructions.cuh"

namespace fl::cuda {

/// A stage of b on its way. In shared memory it is slabs of `kSlabDepth` floats of each line. Within each 32
/// lines, line 4 q + i takes row 8 i + q, which keeps a transposing store free of bank conflicts.
template <class Index, class View, bool DepthContiguous, int Lines, int Depth, int Threads>
struct SwizzledStage {
  static constexpr int kElements = Lines * Depth;
  /// A thread takes squares of four rows of the view by four columns.
  static constexpr unsigned kAcross = (DepthContiguous ? Depth : Lines) / 4, kSquares = kElements / 16;
  static constexpr unsigned kTurns = (kSquares + Threads - 1) / Threads;
  Pack<float, 4> squares[kTurns][4];

  FUSELET_DEVICE void fetch(const float* data, const View& view, Index first_line, Index k, bool wanted) {
#pragma unroll
    for (unsigned turn = 0; turn < kTurns; ++turn) {
      const unsigned square = turn * Threads + threadIdx.x;
      const Index row = (DepthContiguous ? first_line : k) + square / kAcross * 4;
      const Index column = (DepthContiguous ? k : first_line) + square % kAcross * 4;
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        Index offset;
        const bool inside = locate(view, row + i, column, offset) & wanted & exists(turn);
        squares[turn][i] = inside ? load<4>(data + offset) : Pack<float, 4>{};
      }
    }
  }

  FUSELET_DEVICE void deposit(float* buffer) const {
#pragma unroll
    for (unsigned turn = 0; turn < kTurns; ++turn) {
      const unsigned square = turn * Threads + threadIdx.x, down = square / kAcross,
                     across = square % kAcross;
      const unsigned quad = DepthContiguous ? down : across, piece = DepthContiguous ? across : down;
      float* const first =
          buffer + (piece / 8 * Lines + quad / 8 * 32 + quad % 8) * kSlabDepth + (piece ^ quad) % 8 * 4;
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        Pack<float, 4> line;
#pragma unroll
        for (unsigned d = 0; d < 4; ++d)
          line[d] = (DepthContiguous ? squares[turn][i][d] : squares[turn][d][i]) * kTf32Rounding;
        if (exists(turn)) store(first + i * 8 * kSlabDepth, line);
      }
    }
    publish_to_tensor_cores();
  }

  static FUSELET_DEVICE bool exists(unsigned turn) {
    return (turn + 1) * Threads <= kSquares || turn * Threads + threadIdx.x < kSquares;
  }
};

/// Leaves the last two groups of multiplies running. `b` is the stage's address in shared memory.
template <int M, int N, int Depth, class A>
FUSELET_DEVICE void start_stage(float (&sums)[M][N][4], const A& a, unsigned b) {
  constexpr int step = depth_step(true, sizeof(float)), steps = 2;
#pragma unroll
  for (int depth = 0; depth < Depth; depth += steps * step) {
    await_multiply_groups<1>();
    unsigned fragments[steps * M][4];
#pragma unroll
    for (int i = 0; i < steps * M; ++i)
      load_fragment<float>(fragments[i], a, i % M * kFragmentM, depth + i / M * step);
    pin(fragments);
    begin_multiply_group();
#pragma unroll
    for (int i = 0; i < steps * M * N; i += 8) {
      const int d = depth + i / N / M * step, row = (d / kSlabDepth * N + i % N) * kFragmentN;
      start_multiply(sums[i / N % M] + i % N, fragments[i / N],
                     b + (row * kSlabDepth + d % kSlabDepth) * sizeof(float));
    }
    end_multiply_group();
  }
}

/// Sums stages [first, last) into a tile in shared memory, whose rows are `Pitch` apart.
template <class Config, int Pitch, class A, class B, class Index>
FUSELET_DEVICE void multiply_in_warpgroups(const A& a, const B& b, Index first, Index last) {
  constexpr Tiling tiling = Config::tiling;
  constexpr int M = tiling.fragments_m, N = tiling.fragments_n, lead = tiling.stages - 1;

  const unsigned warp_m = threadIdx.x / kWarpSize * M * kFragmentM, lane = threadIdx.x % kWarpSize;
  SwizzledStage<Index, typename B::Source, B::kDepthContiguous, tiling.tile_n(), tiling.depth,
                tiling.threads()>
      next;

  float* const shared = dynamic_shared<float>();
  float* const b_ring = shared + -shared_address(shared) % kSlabAlignment / sizeof(float);
  const Ring<float, Index, A, tiling.a.buffers, tiling.depth> a_ring{
      a, b_ring + tiling.b.buffers * next.kElements, first};
  const auto b_buffer = [&](Index stage) { return b_ring + (stage - first) % kSlabBuffers * next.kElements; };
  const auto fetch_b = [&](Index stage) {
    next.fetch(b.data, b.view, b.first_line, stage * tiling.depth, stage < last);
  };
  const auto load_a = [&](Index stage) {
    if (stage < last) a_ring.load(stage);
    end_copy_group();
  };

  // The stage before this one may still be being multiplied, which is why b has three buffers.
  const auto stage_ahead = [&](Index stage) {
    next.deposit(b_buffer(stage + 1));
    fetch_b(stage + 2);
    load_a(stage + lead);
  };

  fetch_b(first);
#pragma unroll 1
  for (Index stage = first; stage < first + lead; ++stage) load_a(stage);
  next.deposit(b_ring);
  fetch_b(first + 1);

  // One group stages while the other multiplies, and then they swap. The shuffle shows that a warp never
  // divides.
  const bool stages_first = tiling.warps_m > 4 && __shfl_sync(kAllLanes, threadIdx.x, 0) >= 4 * kWarpSize;
  float sums[M][N][4] = {};
  pin(sums);
#pragma unroll 1
  for (Index stage = first; stage < last; ++stage) {
    await_copy_groups<lead - 1>();
    __syncthreads();

    if (stages_first) stage_ahead(stage);
    start_stage<M, N, tiling.depth>(
        sums, Stage<float, Index, A>{a, a_ring.buffer(stage), stage * tiling.depth, int(warp_m)},
        shared_address(b_buffer(stage)));
    if (!stages_first) stage_ahead(stage);
  }
  await_multiply_groups<0>();
  pin(sums);
  await_copy_groups<0>();
  __syncthreads();

  // Column c of four neighbouring fragments holds lines 4 c to 4 c + 3.
  float* const corner = shared + (warp_m + lane / 4) * Pitch + lane % 4 * 8;
#pragma unroll
  for (int i = 0; i < 4 * M; ++i) {
    const int m = i / 4, sum = i % 4;
#pragma unroll
    for (int n = 0; n < N; n += 4) {
      store<4>(corner + (m * kFragmentM + sum / 2 * 8) * Pitch + n * kFragmentN + sum % 2 * 4,
               {sums[m][n][sum], sums[m][n + 1][sum], sums[m][n + 2][sum], sums[m][n + 3][sum]});
    }
  }
}

}  // namespace fl::cuda
