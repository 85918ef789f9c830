// The products of Winograd's forward pass and input gradient, on tiles as `winograd_transforms.h` lays them
// out.
#pragma once

#include "cpu/conv/winograd_phase.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int kProductRows = 12;
/// It is the same for every size of tile, so that one register can address all the rows of the micro-kernel.
inline constexpr int64_t kTilePitch = tile_pitch(kMostPoints);

/// The products of some panels at every point. A panel of the filter is [slab][16][width].
struct Products {
  const float *inputs, *filter;
  float* products;  ///< Of column 0.
  int64_t points, tiles;
  Range slabs;  ///< Those at hand, among the phase's.
  const uint8_t* depths;
  const Range* live_slabs;
  int64_t column, panels, width;
  int64_t point_step, panel_step;  ///< Of the filter.
  bool accumulate;
  Prefetcher* ahead;
};

/// One register tile, over some slabs that start at `a` and `b`. `next_a` is where the tile after it starts.
template <int Rows, int Vectors>
FUSELET_INLINE void multiply_tile(const Products& p, Range slabs, const float* a, const float* next_a,
                                  const float* b, float* c) {
  constexpr int lanes = kLanes<float>;
  const int64_t slab_step = p.tiles * kTilePitch;
  const auto product = [&](int i, int j) FUSELET_INLINED {
    return c + j * lanes / kSlab * slab_step + i * kTilePitch + j * lanes % kSlab;
  };
  Tile<float, Rows, Vectors> tile{};
  tile.each([&](int i, int j, Vec<float>&) FUSELET_INLINED {
    if (j * lanes % kSlab == 0) __builtin_prefetch(product(i, j), 1);
  });
  const auto add = [&](int d, const float* row) FUSELET_INLINED {
    tile.add([&](int i) FUSELET_INLINED { return splat(a[i * kTilePitch + d]); },
             [&](int j) FUSELET_INLINED { return load(row + j * lanes); });
  };
  for (int64_t slab = slabs.begin; slab < slabs.end; ++slab, a += slab_step) {
    // Fetch the next slab, or if that is too near to help, this one's next point.
    const float* const next = slabs.size() <= 2 ? a + kSlab : slab + 1 < slabs.end ? a + slab_step : next_a;
    unrolled<Rows>([&](int i) FUSELET_INLINED { __builtin_prefetch(next + i * kTilePitch); });
    if (const int depth = p.depths[slab]; depth == kSlab) [[likely]] {
#pragma GCC unroll 4
      for (int d = 0; d < kSlab; ++d, b += p.width) add(d, b);
    } else {
#pragma GCC unroll 1
      for (int d = 0; d < depth; ++d) add(d, b + d * p.width);
      b += kSlab * p.width;
    }
  }
  if (p.accumulate)
    tile.each([&](int i, int j, Vec<float>& sum) FUSELET_INLINED { sum += load(product(i, j)); });
  tile.each([&](int i, int j, Vec<float> sum) FUSELET_INLINED { store(product(i, j), sum); });
}

/// The loop over points is inside, because with few channels a point is over in a few hundred cycles.
template <int Rows, int Vectors>
[[gnu::noinline]] void multiply_tiles(Products p, int64_t first_row, int64_t count) {
  constexpr int64_t tile_step = Rows * kTilePitch;
  for (int64_t point = 0; point < p.points; ++point) {
    const Range slabs{std::max(p.slabs.begin, p.live_slabs[point].begin),
                      std::min(p.slabs.end, p.live_slabs[point].end)};
    if (slabs.size() <= 0 && p.accumulate) continue;
    const int64_t corner = first_row * kTilePitch + point * kSlab, skipped = slabs.begin - p.slabs.begin;
    const float* const inputs = p.inputs + corner + skipped * p.tiles * kTilePitch;
    for (int64_t panel = 0; panel < p.panels; ++panel) {
      const uint64_t column = p.column + panel * p.width;
      const float* const b =
          p.filter + point * p.point_step + panel * p.panel_step + skipped * kSlab * p.width;
      const float* const after = inputs + (panel + 1 < p.panels ? 0 : kSlab);
      const float* a = inputs;
      float* c = p.products + corner + column / kSlab * p.tiles * kTilePitch + column % kSlab;
      for (int64_t left = count; left > 0; --left, a += tile_step, c += tile_step) {
        p.ahead->step();
        multiply_tile<Rows, Vectors>(p, slabs, a, left > 1 ? a + tile_step : after, b, c);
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
