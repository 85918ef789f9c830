// out[m, n] = relu(bias[n] + sum over k of a[m, k] b[n, k]), for operands given as views. It is the matrix
// product and all three passes of the convolution.
//
// A block computes one tile of results. Stages of both operands stream through a ring in shared memory, and
// the warps multiply one while later ones load. The sums then pass through shared memory, where the warps
// along k add up and the stores become coalesced. Every sum has a fixed order.
//
// A Config names the element type T, an unsigned Index that spans every tensor, and a constant `tiling`.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/staging.cuh"
#include "cuda/kernels/warp_product.cuh"

namespace fl::cuda {

/// Which tile of which product in a batch a block computes.
template <class Config>
struct TileOrigin {
  using Index = typename Config::Index;
  Index m, n, product;

  FUSELET_DEVICE TileOrigin(Index rows, Index columns) {
    constexpr Tiling tiling = Config::tiling;
    const unsigned across = (columns - 1) / tiling.tile_n() + 1, down = (rows - 1) / tiling.tile_m() + 1;
    n = Index(blockIdx.x % across) * tiling.tile_n();
    m = Index(blockIdx.x / across % down) * tiling.tile_m();
    product = blockIdx.x / across / down;
  }
};

template <class Config, class View>
using TileOfA = Tile<typename Config::T, typename Config::Index, View, Config::tiling.a,
                     Config::tiling.tile_m(), Config::tiling.depth, Config::tiling.threads()>;
template <class Config, class View>
using TileOfB = Tile<typename Config::T, typename Config::Index, View, Config::tiling.b,
                     Config::tiling.tile_n(), Config::tiling.depth, Config::tiling.threads()>;

/// Where results go. Under a split, `data` holds `count` partial results for each block along y.
template <class T>
struct Destination {
  void* data;
  long long count;
  const T* bias;  ///< May be null.
  bool relu;
};

/// Stores a tile of sums that lies in shared memory, once for each warp along k. A thread keeps to one vector
/// of columns, and fetches its bias early so that the wait is hidden.
template <class Config>
struct TileWriter {
  using T = typename Config::T;
  using Sum = Arithmetic<T>;
  static constexpr int kRows = Config::tiling.tile_m(), kWidth = Config::tiling.out_vector;
  static constexpr int kPitch = row_pitch(Config::tiling.tile_n(), false, sizeof(Sum));
  static constexpr unsigned kAcross = Config::tiling.tile_n() / kWidth,
                            kDown = Config::tiling.threads() / kAcross;

  const TileOrigin<Config>& origin;
  const Destination<T>& out;
  const unsigned top = threadIdx.x / kAcross, column = threadIdx.x % kAcross * kWidth;
  Pack<Sum, kWidth> bias;

  template <class View>
  FUSELET_DEVICE TileWriter(const TileOrigin<Config>& origin, const View& view, const Destination<T>& out)
      : origin(origin),
        out(out),
        bias(load_bias<kWidth>(origin.n + column < view.columns ? out.bias : nullptr, origin.n + column)) {}

  template <class View>
  FUSELET_DEVICE void write(const Sum* tile, const View& view) const {
    if (Config::tiling.threads() % kAcross != 0 && top >= kDown) return;
#pragma unroll 8
    for (unsigned r = 0; r < kRows; r += kDown) {
      const unsigned row = r + top;
      if (kRows % kDown != 0 && row >= kRows) return;
      auto total = load<kWidth>(tile + row * kPitch + column);
#pragma unroll
      for (int part = 1; part < Config::tiling.warps_k; ++part)
        add_to(total, load<kWidth>(tile + (part * kRows + row) * kPitch + column));
      typename Config::Index offset;
      const bool inside = locate(view, origin.m + row, origin.n + column, offset);
      if constexpr (Config::tiling.split) {
        if (inside) store(static_cast<Sum*>(out.data) + blockIdx.y * out.count + offset, total);
      } else {
        const Pack<T, kWidth> results = finish<T>(total, bias, out.relu);
        if (inside) store(static_cast<T*>(out.data) + offset, results);
      }
    }
  }
};

template <class Config, class A, class B, class View, class Index>
FUSELET_DEVICE void tiled_product(const A& a, const B& b, Index depth, const TileOrigin<Config>& origin,
                                  const View& out_view, const Destination<typename Config::T>& out) {
  using T = typename Config::T;
  using Sum = Arithmetic<T>;
  constexpr Tiling tiling = Config::tiling;
  constexpr int M = tiling.fragments_m, N = tiling.fragments_n;
  constexpr int step = depth_step(tiling.tensor_cores, sizeof(T));
  const unsigned warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int warp_n = warp % tiling.warps_n * N * kFragmentN;
  const int warp_m = warp / tiling.warps_n % tiling.warps_m * M * kFragmentM;
  const int warp_k = warp / (tiling.warps_n * tiling.warps_m) % tiling.warps_k;

  Index first = 0, last = (depth + tiling.depth - 1) / tiling.depth;
  if constexpr (tiling.split) {
    const Index share = (last + gridDim.y - 1) / gridDim.y;
    first = blockIdx.y * share;
    last = first + share < last ? first + share : last;
  }

  constexpr int resident = A::kResident ? A::kElements : 0,
                stage_size = A::kElements - resident + B::kElements;
  T* const shared = dynamic_shared<T>();
  const auto b_buffer = [&](Index stage) {
    return shared + resident + (stage - first) % tiling.stages * stage_size;
  };
  const auto a_buffer = [&](Index stage) { return A::kResident ? shared : b_buffer(stage) + B::kElements; };

  const TileWriter<Config> writer(origin, out_view, out);
  Sum sums[M][N][4] = {};
  if constexpr (A::kResident) a.copy(shared, 0);
  constexpr int lead = tiling.stages - 1;
#pragma unroll 1
  for (Index loading = first; loading < last + lead; ++loading) {
    const bool primed = loading >= first + lead;
    if (primed) {
      await_copy_groups<lead - 1>();
      __syncthreads();
    }
    if (loading < last) {
      if constexpr (!A::kResident) a.copy(a_buffer(loading), loading * tiling.depth);
      b.copy(b_buffer(loading), loading * tiling.depth);
    }
    end_copy_group();
    if (!primed) continue;

    const Index stage = loading - lead;
    const Stage<T, Index, A> left{a, a_buffer(stage), stage * tiling.depth, warp_m};
    const Stage<T, Index, B> right{b, b_buffer(stage), stage * tiling.depth, warp_n};
    [[maybe_unused]] constexpr int unrolled = (tiling.tensor_cores ? 320 : 32) / (M * N) + 1;
#pragma unroll unrolled
    for (int d = 0; d < tiling.depth; d += tiling.warps_k * step) {
      if constexpr (tiling.tensor_cores) {
        multiply_on_tensor_cores<T>(sums, left, right, d + warp_k * step);
      } else {
        multiply_exactly(sums, left, right, d + warp_k * step);
      }
    }
  }
  await_copy_groups<0>();
  __syncthreads();

  constexpr int pitch = TileWriter<Config>::kPitch;
  Sum* const tile = dynamic_shared<Sum>();
  Sum* const corner = tile + (warp_k * tiling.tile_m() + warp_m + lane / 4) * pitch + warp_n + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 2 * M; ++i) {
#pragma unroll
    for (int n = 0; n < N; ++n)
      store<2>(corner + i * 8 * pitch + n * kFragmentN,
               {sums[i / 2][n][i % 2 * 2], sums[i / 2][n][i % 2 * 2 + 1]});
  }
  __syncthreads();
  writer.write(tile, out_view);
}

}  // namespace fl::cuda
