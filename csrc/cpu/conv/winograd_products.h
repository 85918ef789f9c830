// The products of Winograd's forward pass and input gradient, on tiles as `winograd_transforms.h` lays them
// out.
#pragma once

#include "cpu/conv/winograd_phase.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int kProductRows = 12;
/// It is the same for every size of tile, so that one register can address all the rows of the micro-kernel.
inline constexpr int64_t kTilePitch = tile_pitch(7);

/// The products of some panels at every point. A panel of the filter is [slab][16][width].
struct Products {
  const float *inputs, *filter;
  float* products;  ///< Of column 0.
  int64_t points, tiles, slabs;
  int64_t column, panels, width;
  int64_t point_step, panel_step;  ///< Of the filter.
  bool accumulate;
  Lookahead source, target;
};

/// One register tile. `next_a` is where the tile after it starts.
template <int Rows, int Vectors>
FUSELET_INLINE void multiply_tile(const Products& p, const float* a, const float* next_a, const float* b,
                                  float* c) {
  constexpr int lanes = kLanes<float>;
  const int64_t slab_step = p.tiles * kTilePitch;
  const auto product = [&](int i, int j) FUSELET_INLINED {
    return c + j * lanes / kSlab * slab_step + i * kTilePitch + j * lanes % kSlab;
  };
  Tile<float, Rows, Vectors> tile{};
  tile.each([&](int i, int j, Vec<float>&) FUSELET_INLINED {
    if (j * lanes % kSlab == 0) __builtin_prefetch(product(i, j), 1);
  });
  int64_t slabs = p.slabs;
  do {
    // Fetch the next slab, or if that is too near to help, this one's next point.
    const float* const next = p.slabs <= 2 ? a + kSlab : slabs > 1 ? a + slab_step : next_a;
    unrolled<Rows>([&](int i) FUSELET_INLINED { __builtin_prefetch(next + i * kTilePitch); });
#pragma GCC unroll 4
    for (int d = 0; d < kSlab; ++d, b += p.width)
      tile.add([&](int i) FUSELET_INLINED { return splat(a[i * kTilePitch + d]); },
               [&](int j) FUSELET_INLINED { return load(b + j * lanes); });
    a += slab_step;
  } while (--slabs > 0);
  if (p.accumulate)
    tile.each([&](int i, int j, Vec<float>& sum) FUSELET_INLINED { sum += load(product(i, j)); });
  tile.each([&](int i, int j, Vec<float> sum) FUSELET_INLINED { store(product(i, j), sum); });
}

/// The loop over points is inside, because with few channels a point is over in a few hundred cycles.
template <int Rows, int Vectors>
[[gnu::noinline]] void multiply_tiles(Products p, int64_t first_row, int64_t count) {
  constexpr int64_t tile_step = Rows * kTilePitch;
  for (int64_t point = 0; point < p.points; ++point) {
    const int64_t corner = first_row * kTilePitch + point * kSlab;
    for (int64_t panel = 0; panel < p.panels; ++panel) {
      const uint64_t column = p.column + panel * p.width;
      const float* const b = p.filter + point * p.point_step + panel * p.panel_step;
      const float* const after = p.inputs + corner + (panel + 1 < p.panels ? 0 : kSlab);
      const float* a = p.inputs + corner;
      float* c = p.products + corner + column / kSlab * p.tiles * kTilePitch + column % kSlab;
      for (int64_t left = count; left > 0; --left, a += tile_step, c += tile_step) {
        p.source.step();
        p.target.step();
        multiply_tile<Rows, Vectors>(p, a, left > 1 ? a + tile_step : after, b, c);
      }
    }
  }
}

/// Multiplies `columns` columns: the whole panels together, and then a narrower one.
inline void multiply_columns(Products p, int64_t columns) {
  for (columns = round_up(columns, kLanes<float>); columns > 0;) {
    const int64_t width = std::min(columns, p.width);
    p.panels = columns / width;
    with_constant<kTileVectors>(width / kLanes<float>, [&]<int Vectors>() {
      for_row_tiles<tile_rows(Vectors, kProductRows)>(p.tiles, [&]<int Rows>(int64_t row, int64_t count) {
        multiply_tiles<Rows, Vectors>(p, row, count);
      });
    });
    p.filter += p.panels * p.panel_step;
    p.column += p.panels * width;
    columns -= p.panels * width;
  }
}

}  // namespace fl::cpu::FUSELET_ISA
