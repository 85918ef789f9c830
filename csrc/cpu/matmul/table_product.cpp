#include "cpu/matmul/table_product.h"

#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// Each row needs a general register for its address.
constexpr int kMaxRows = 9;
/// Rows times depth: about a tenth of a millisecond.
constexpr int64_t kStepsBetweenChecks = 1 << 18;

/// A shallow tile is over too soon to spare the time for a step of the prefetcher.
int64_t tiles_per_step(int64_t depth) { return depth < 32 ? 8 : depth < 48 ? 2 : 1; }

/// Rows that end within a vector go through memory, which keeps this rare case out of every shape of tile.
template <class T>
[[gnu::noinline]] void store_ragged(const TableProduct<T>& p, const int64_t* c_rows, int rows,
                                    const Vec<T>* sums) {
  constexpr int lanes = kLanes<T>;
  const int vectors = ceil_div(p.columns, lanes);
  const bool plain = p.ending.is_plain();
  for (int j = 0; j < vectors; ++j) {
    const int count = std::min<int>(lanes, p.columns - j * lanes);
    for (int i = 0; i < rows; ++i) {
      const int64_t element = c_rows[i] + j * lanes;
      Tile<T, 1, 1> tile{{{sums[i * vectors + j]}}};
      if (p.accumulate) tile.sums[0][0] += load_first(p.c + element, count);
      if (!plain) p.ending.apply(tile, j * lanes, [&](int) { return element; });
      store_lanes(p.c + element, tile.sums[0][0], count);
    }
  }
}

template <class T, int Rows, int Vectors>
FUSELET_INLINE void store_tile(const TableProduct<T>& p, bool plain, const int64_t* c_rows,
                               Tile<T, Rows, Vectors>& tile) {
  constexpr int lanes = kLanes<T>;
  T* const c = p.c;
  if (!plain) {
    const int last = p.columns - (Vectors - 1) * lanes;
    if (p.edge == Edge::Kept) {
      const auto inside = lane_indices<T>() < static_cast<T>(last);
      return tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED {
        T* to = c + c_rows[i] + j * lanes;
        store(to, load(to) + (j < Vectors - 1 ? sum : inside ? sum : 0));
      });
    }
    if (p.edge == Edge::Foreign && last < lanes) {
      Vec<T> sums[Rows * Vectors];
      tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED { sums[i * Vectors + j] = sum; });
      return store_ragged(p, c_rows, Rows, sums);
    }
    if (p.accumulate)
      tile.each([&](int i, int j, Vec<T>& sum) FUSELET_INLINED { sum += load(c + c_rows[i] + j * lanes); });
    p.ending.apply(tile, 0, [&](int i) FUSELET_INLINED { return c_rows[i]; });
  }
  tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED { store(c + c_rows[i] + j * lanes, sum); });
}

template <class T, int Rows, int Vectors>
[[gnu::noinline]] void multiply_tiles(const TableProduct<T>& p, Prefetcher& ahead, int64_t row,
                                      int64_t tiles) {
  constexpr int lanes = kLanes<T>;
  const bool plain =
      !p.accumulate && p.ending.is_plain() && (p.edge == Edge::Spare || p.columns == Vectors * lanes);

  const int64_t stride = tiles_per_step(p.depth);
  for (int64_t wait = 0; tiles > 0; --tiles, row += Rows) {
    if (--wait < 0) wait = stride - 1, ahead.step();
    const T* a[Rows];
    unrolled<Rows>([&](int i) FUSELET_INLINED {
      a[i] = opaque(p.a + p.a_rows[row + i]);
      if (Vectors > 1) __builtin_prefetch(p.c + p.c_rows[row + i], 1);
    });
    if (!plain && p.ending.addend)
      unrolled<Rows>([&](int i) FUSELET_INLINED { __builtin_prefetch(p.ending.addend + p.c_rows[row + i]); });
    Tile<T, Rows, Vectors> tile{};
    const T* b = p.b;
    const int64_t *depth = p.a_depths, *end = depth + p.depth;
    do {
      const int64_t offset = *depth;
      tile.add([&](int i) FUSELET_INLINED { return splat(a[i][offset]); },
               [&](int j) FUSELET_INLINED { return load(b + j * lanes); });
      b += p.b_step;
    } while (++depth != end);
    store_tile(p, plain, p.c_rows + row, tile);
  }
}

}  // namespace

int64_t steps_of(int64_t rows, int64_t depth, int64_t pass_depth) {
  return ceil_div(rows, tile_rows(kTileVectors, kMaxRows) * tiles_per_step(depth)) *
         ceil_div(depth, pass_depth);
}

template <class T>
void multiply(TableProduct<T> p, Prefetcher& ahead) {
  // float64 makes do with fewer shapes of tile.
  constexpr int limit = sizeof(T) == 8 ? 4 : kMaxRows;
  const int64_t block = p.depth > p.pass_depth ? even_block(p.depth, p.pass_depth) : p.depth;
  const Ending<T> ending = std::exchange(p.ending, {});
  for (int64_t left = p.depth; left > 0; left -= block) {
    if (p.rows * left > kStepsBetweenChecks) check_interrupt();
    p.depth = std::min(block, left);
    if (left <= block) p.ending = ending;
    with_constant<kTileVectors>(ceil_div(p.columns, kLanes<T>), [&]<int Vectors>() {
      for_row_tiles<tile_rows(Vectors, limit)>(p.rows, [&]<int Rows>(int64_t row, int64_t tiles) {
        multiply_tiles<T, Rows, Vectors>(p, ahead, row, tiles);
      });
    });
    p.a_depths += block;
    p.b += block * p.b_step;
    p.accumulate = true;
  }
}

template void multiply(TableProduct<float>, Prefetcher&);
template void multiply(TableProduct<double>, Prefetcher&);

}  // namespace fl::cpu::FUSELET_ISA
