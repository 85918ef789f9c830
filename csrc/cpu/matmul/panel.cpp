#include "cpu/matmul/panel.h"

#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// Each row needs a general register for its address.
constexpr int kMaxRows = 9;
/// Rows times depth: about a tenth of a millisecond.
constexpr int64_t kStepsBetweenChecks = 1 << 18;

template <class T, int Rows, int Vectors>
FUSELET_INLINE void store_tile(const Panel<T>& p, const int64_t* c_rows, Tile<T, Rows, Vectors>& tile) {
  constexpr int lanes = kLanes<T>;
  const Vec<T> floor = splat(floor_of<T>(p.relu));
  const int last = p.columns - (Vectors - 1) * lanes;
  T* const c = p.c;
  if (last < lanes && !p.padded) {
    // Ragged rows go through memory, which keeps this rare case small.
    Vec<T> sums[Rows][Vectors];
    tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED { sums[i][j] = sum; });
#pragma GCC unroll 1
    for (int i = 0; i < Rows; ++i) {
      unrolled<Vectors>([&](int j) FUSELET_INLINED {
        T* to = c + c_rows[i] + j * lanes;
        const int count = j == Vectors - 1 ? last : lanes;
        const Vec<T> sum = p.accumulate ? sums[i][j] + load_first(to, count) : sums[i][j];
        store_first(to, at_least(floor, sum), count);
      });
    }
  } else if (p.accumulate) {
    const auto inside = lane_indices<T>() < static_cast<T>(last);
    tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED {
      T* to = c + c_rows[i] + j * lanes;
      if (j == Vectors - 1) sum = inside ? sum : 0;
      store(to, at_least(floor, sum + load(to)));
    });
  } else {
    tile.each([&](int i, int j, Vec<T> sum)
                  FUSELET_INLINED { store(c + c_rows[i] + j * lanes, at_least(floor, sum)); });
  }
}

template <class T, int Rows, int Vectors, bool Columnwise>
[[gnu::noinline]] void multiply_tiles(const Panel<T>& p, const T* bias, int64_t row, int64_t tiles) {
  constexpr int lanes = kLanes<T>;
  for (; tiles > 0; --tiles, row += Rows) {
    const T* a[Rows];
    unrolled<Rows>([&](int i) FUSELET_INLINED {
      a[i] = opaque(p.a + p.a_rows[row + i]);
      if (Vectors > 1) __builtin_prefetch(p.c + p.c_rows[row + i], 1);
    });
    Tile<T, Rows, Vectors> tile;
    tile.each([&](int, int j, Vec<T>& sum) FUSELET_INLINED { sum = load(bias + j * lanes); });
    const T* b = p.b;
    const int64_t *depth = p.a_depths, *end = depth + p.depth;
    do {
      const int64_t offset = *depth;
      tile.add(
          [&](int i, int j)
              FUSELET_INLINED { return Columnwise ? load(a[i] + offset + j * lanes) : splat(a[i][offset]); },
          [&](int j) FUSELET_INLINED { return load(b + j * lanes); });
      b += p.b_step;
    } while (++depth != end);
    store_tile(p, p.c_rows + row, tile);
  }
}

template <class T, bool Columnwise>
void multiply_shallow(const Panel<T>& p) {
  // float64 and columnwise products make do with fewer shapes of tile.
  constexpr int limit = Columnwise || sizeof(T) == 8 ? 4 : kMaxRows;
  with_constant<kTileVectors>(ceil_div(p.columns, kLanes<T>), [&]<int Vectors>() {
    Vec<T> bias[Vectors]{};
    if (p.bias) unrolled<Vectors>([&](int j) { bias[j] = load(p.bias + j * kLanes<T>); });
    for_row_tiles<tile_rows(Vectors, limit)>(p.rows, [&]<int Rows>(int64_t row, int64_t tiles) {
      multiply_tiles<T, Rows, Vectors, Columnwise>(p, reinterpret_cast<const T*>(bias), row, tiles);
    });
  });
}

/// Packs up to one vector's worth of columns whose elements are contiguous along the rows.
template <class T>
void pack_transposed(const T* from, int64_t column_step, int64_t rows, int columns, T* to, int64_t to_step) {
  constexpr int lanes = kLanes<T>;
  for (int64_t row = 0; row < rows; row += lanes) {
    Vec<T> block[lanes];
    unrolled<lanes>([&](int j) FUSELET_INLINED {
      block[j] = j < columns ? load(from + j * column_step + row) : Vec<T>{};
    });
    transpose<T>(block);
    unrolled<lanes>([&](int i) FUSELET_INLINED {
      if (row + i < rows) store(to + (row + i) * to_step, block[i]);
    });
  }
}

}  // namespace

template <class T>
void multiply(Panel<T> panel) {
  const int64_t block = panel.depth > kPanelDepth ? even_block(panel.depth, kPanelDepth) : panel.depth;
  const bool relu = panel.relu;
  for (int64_t left = panel.depth; left > 0; left -= block) {
    if (panel.rows * left > kStepsBetweenChecks) check_interrupt();
    panel.depth = std::min(block, left);
    panel.relu = relu && left <= block;
    panel.columnwise ? multiply_shallow<T, true>(panel) : multiply_shallow<T, false>(panel);
    panel.a_depths += block;
    panel.b += block * panel.b_step;
    panel.bias = nullptr;
    panel.accumulate = true;
  }
}

template <class T>
void pack(const T* from, int64_t row_step, int64_t column_step, int64_t rows, int64_t columns, T* to,
          int64_t to_step) {
  constexpr int lanes = kLanes<T>;
  if (column_step != 1) {
    for (int64_t j = 0; j < columns; j += lanes)
      pack_transposed(from + j * column_step, column_step, rows, std::min<int64_t>(lanes, columns - j),
                      to + j, to_step);
    return;
  }
  const int64_t whole = columns / lanes * lanes;
  for (; rows > 0; --rows, from += row_step, to += to_step) {
    for (int64_t j = 0; j < whole; j += lanes) store(to + j, load(from + j));
    if (whole < columns) store(to + whole, load_first(from + whole, columns - whole));
  }
}

template <class T>
void sum_parts(int threads, const T* partial, int64_t parts, int64_t size, T* out, const T* bias,
               int64_t columns, bool relu) {
  constexpr int64_t kBlock = 1024;
  parallel_for(useful_threads(threads, parts * size / 2), ceil_div(size, kBlock), [&](int64_t block, int) {
    const int64_t first = block * kBlock, count = std::min(kBlock, size - first);
    double sums[kBlock];
    for (int64_t i = 0; i < count; ++i) sums[i] = partial[first + i];
    for (int64_t part = 1; part < parts; ++part)
      for (int64_t i = 0; i < count; ++i) sums[i] += partial[part * size + first + i];
    if (bias)
      for (int64_t i = 0, j = first % columns; i < count; ++i, j = j + 1 == columns ? 0 : j + 1)
        sums[i] += bias[j];
    const T floor = floor_of<T>(relu);
    for (int64_t i = 0; i < count; ++i) out[first + i] = at_least(floor, static_cast<T>(sums[i]));
  });
}

#define FUSELET_INSTANTIATE(T)                                                   \
  template void multiply(Panel<T>);                                              \
  template void pack(const T*, int64_t, int64_t, int64_t, int64_t, T*, int64_t); \
  template void sum_parts(int, const T*, int64_t, int64_t, T*, const T*, int64_t, bool);
FUSELET_INSTANTIATE(float)
FUSELET_INSTANTIATE(double)

}  // namespace fl::cpu::FUSELET_ISA
