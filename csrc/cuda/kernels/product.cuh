// out[m, n] = relu(bias[n] + sum over k of a[m, k] b[n, k]), for operands given as views. It is the matrix
// product and all three passes of the convolution.
//
// A block computes one tile of results. Stages of both operands stream through a ring in shared memory, and
// the warps multiply one while later ones load. The sums then pass through shared memory, where the warps
// along k add up and the stores become coalesced. Every sum has a fixed order.
//
// The main loop is in warp_product.cuh, or for TF32 on sm_90a, in warpgroup_product.cuh.
//
// A Config names the element type T, an unsigned Index that spans every tensor, and a constant `tiling`.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/warp_product.cuh"
#include "cuda/kernels/warpgroup_product.cuh"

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
  static constexpr int kPitch = sums_pitch(Config::tiling, sizeof(Sum));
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
  constexpr Tiling tiling = Config::tiling;
  Index first = 0, last = (depth + tiling.depth - 1) / tiling.depth;
  if constexpr (tiling.split) {
    const Index share = (last + gridDim.y - 1) / gridDim.y;
    first = blockIdx.y * share;
    last = first + share < last ? first + share : last;
  }
  using Writer = TileWriter<Config>;
  const Writer writer(origin, out_view, out);
  if constexpr (tiling.unit == Unit::Warpgroups) {
    multiply_in_warpgroups<Config, Writer::kPitch>(a, b, first, last);
  } else {
    multiply_in_warps<Config, Writer::kPitch>(a, b, first, last);
  }
  __syncthreads();
  writer.write(dynamic_shared<typename Writer::Sum>(), out_view);
}

}  // namespace fl::cuda
