// A product whose factors are in cache, one register tile after another.
#pragma once

#include "cpu/matmul/prefetcher.h"
#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

/// Each row needs a general register for its address. float64 makes do with fewer shapes of tile.
template <class T>
inline constexpr int kMostTileRows = sizeof(T) == 4 ? 9 : 6;

/// c[i, j] = sum over d of a[i, d] * b[d, j], with the steps in elements.
///
/// `b` comes in panels of `kTileColumns` columns, whose rows are read in whole vectors.
template <class T>
struct Product {
  const T* a;
  int64_t a_row_step, a_depth_step;
  const T* b;
  int64_t b_row_step, b_panel_step;
  T* c;
  int64_t c_row_step;
  int64_t rows, columns, depth;
  const T* bias = nullptr;
  bool relu = false;
  bool accumulate = false;  ///< Adds to `c`.
  bool padded = false;      ///< It may spoil the rest of the last vector in each row of `c`.
};

/// How many of the rows that are `left` to multiply next: `usual`, which is at least two tiles, unless that
/// would leave too few for a tile to hide the latency of a multiply-add.
constexpr int64_t next_rows(int64_t left, int64_t usual) {
  return left <= usual ? left : left >= usual + 4 ? usual : usual - 6;
}

/// It empties `ahead` as it goes.
template <class T>
void multiply(const Product<T>& product, Prefetcher& ahead);

}  // namespace fl::cpu::FUSELET_ISA
