#include "cpu/matmul/product.h"

#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kDepthBetweenPrefetches = 32;

template <class T, int Rows, int Vectors>
FUSELET_INLINE void store_tile(const Product<T>& p, T* c, int64_t columns, Tile<T, Rows, Vectors>& tile) {
  constexpr int lanes = kLanes<T>;
  const int64_t step = p.c_row_step;
  if (columns < Vectors * lanes && !p.padded) [[unlikely]] {
    // Ragged rows go through memory, which keeps this rare case small.
    const Vec<T> floor = splat(floor_of<T>(p.relu));
    Vec<T> sums[Rows][Vectors];
    tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED { sums[i][j] = sum; });
#pragma GCC unroll 1
    for (int i = 0; i < Rows; ++i) {
      unrolled<Vectors>([&](int j) FUSELET_INLINED {
        T* to = c + i * step + j * lanes;
        const int count = j == Vectors - 1 ? columns - j * lanes : lanes;
        const Vec<T> sum = p.accumulate ? sums[i][j] + load_first(to, count) : sums[i][j];
        store_first(to, at_least(floor, sum), count);
      });
    }
    return;
  }
  const auto in_order = [&](const auto& body) FUSELET_INLINED {
    T* row = c;
    tile.each([&](int, int j, Vec<T>& sum) FUSELET_INLINED {
      body(row + j * lanes, sum);
      if (j == Vectors - 1) row = opaque(row + step);
    });
  };
  if (p.accumulate) in_order([](T* at, Vec<T>& sum) FUSELET_INLINED { sum += load(at); });
  if (p.relu) tile.each([](int, int, Vec<T>& sum) FUSELET_INLINED { sum = at_least(Vec<T>{}, sum); });
  in_order([](T* at, Vec<T>& sum) FUSELET_INLINED { store(at, sum); });
}

/// Some rows of tiles, over the columns from `first` to `end`.
template <class T, int Rows, int Vectors>
[[gnu::noinline]] void multiply_tiles(const Product<T>& p, Prefetcher& ahead, int64_t row, int64_t tiles,
                                      int64_t first, int64_t end) {
  constexpr int lanes = kLanes<T>;
  for (; tiles > 0; --tiles, row += Rows) {
    const T* a[Rows];
    unrolled<Rows>([&](int i) FUSELET_INLINED { a[i] = opaque(p.a + (row + i) * p.a_row_step); });
    for (int64_t column = first; column < end; column += Vectors * lanes) {
      T* const c = p.c + row * p.c_row_step + column;
      T* line = c + Vectors * lanes - 1;
      unrolled<Rows>([&](int) FUSELET_INLINED {
        prefetch_for_writing(line);
        line = opaque(line + p.c_row_step);
      });
      Tile<T, Rows, Vectors> tile{};
      if (p.bias)
        tile.each([&](int, int j, Vec<T>& sum) FUSELET_INLINED { sum = load(p.bias + column + j * lanes); });
      const T* b = p.b + uint64_t(column) / kTileColumns<T> * p.b_panel_step;
      const int64_t a_step = p.a_depth_step, b_step = p.b_row_step, panel_step = p.b_panel_step;
      for (int64_t left = p.depth, at = 0; left > 0; left -= kDepthBetweenPrefetches) {
        ahead.step();
        const T* const stop = b + std::min(left, kDepthBetweenPrefetches) * b_step;
        do {
          tile.add([&](int i) FUSELET_INLINED { return splat(a[i][at]); },
                   [&](int j) FUSELET_INLINED {
                     return load(b + j / kTileVectors * panel_step + j % kTileVectors * lanes);
                   });
          at = opaque(at + a_step), b += b_step;
        } while (b != stop);
      }
      store_tile(p, c, end - column, tile);
    }
  }
}

template <class T, int Vectors>
void multiply_columns(const Product<T>& p, Prefetcher& ahead, int64_t first, int64_t end) {
  for_row_tiles<tile_rows(Vectors, kMostTileRows<T>)>(p.rows, [&]<int Rows>(int64_t row, int64_t tiles) {
    multiply_tiles<T, Rows, Vectors>(p, ahead, row, tiles, first, end);
  });
}

template <class T>
void multiply_shallow(const Product<T>& p, Prefetcher& ahead) {
  constexpr int64_t width = kTileColumns<T>;
  const int64_t wide = std::min(round_up(p.columns, kLanes<T>) / width * width, p.columns);
  int64_t first = 0;
  if (p.rows == 1 || p.rows == 2) {
    // So few rows need a tile of several panels to hide the latency of a multiply-add.
    with_constant<2>(p.rows, [&]<int Rows>() {
      constexpr int vectors = 8 / Rows;
      first = wide / (vectors * kLanes<T>)*(vectors * kLanes<T>);
      multiply_tiles<T, Rows, vectors>(p, ahead, 0, 1, 0, first);
    });
  }
  // Sweeping along the rows of `c` suits memory best, but L2 cannot feed a panel of the widest vectors to one
  // tile after another, so each of those serves all rows from L1.
  for (const int64_t stretch = kVectorBytes == 64 ? width : wide; first < wide; first += stretch)
    multiply_columns<T, kTileVectors>(p, ahead, first, std::min(first + stretch, wide));
  if (wide == p.columns) return;
  with_constant<kTileVectors - 1>(ceil_div(p.columns - wide, kLanes<T>), [&]<int Vectors>() {
    multiply_columns<T, Vectors>(p, ahead, wide, p.columns);
  });
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, Prefetcher& ahead) {
  ahead.spread_over(ceil_div(product.rows, tile_rows(kTileVectors, kMostTileRows<T>)) *
                    ceil_div(product.columns, kTileColumns<T>) *
                    ceil_div(product.depth, kDepthBetweenPrefetches));
  if (product.depth <= kPanelDepth) return multiply_shallow(product, ahead);
  Product<T> pass = product;
  const int64_t depth = even_block(product.depth, kPanelDepth);
  for (int64_t left = product.depth; left > 0; left -= depth) {
    pass.depth = std::min(depth, left), pass.relu = product.relu && left <= depth;
    multiply_shallow(pass, ahead);
    pass.a += depth * pass.a_depth_step, pass.b += depth * pass.b_row_step;
    pass.bias = nullptr, pass.accumulate = true;
  }
}

template void multiply(const Product<float>&, Prefetcher&);
template void multiply(const Product<double>&, Prefetcher&);

}  // namespace fl::cpu::FUSELET_ISA
