// A product whose left factor is never built, because two tables of offsets find its elements: the windows of
// an image, or some rows of a matrix.
#pragma once

#include "cpu/matmul/ending.h"
#include "cpu/matmul/panel.h"
#include "cpu/matmul/prefetcher.h"

namespace fl::cpu::FUSELET_ISA {

/// The rest of the last vector of each row of a result.
enum class Edge {
  Foreign,  ///< Must not be touched.
  Spare,    ///< May be spoiled.
  Kept,  ///< May be written back as it was. Sums are then added one row after another, so rows may overlap.
};

/// c[c_rows[i] + j] = sum over d of a[a_rows[i] + a_depths[d]] * b[d * b_step + j]
///
/// It takes any rows and depth, and up to `kTileColumns` columns. Rows of `b` are read in whole vectors.
template <class T>
struct TableProduct {
  const T* a;
  const int64_t *a_rows, *a_depths;
  const T* b;
  int64_t b_step;
  T* c;
  const int64_t* c_rows;
  int64_t rows, depth, columns;
  Ending<T> ending{};       ///< From `c` on.
  bool accumulate = false;  ///< Adds to `c`.
  Edge edge = Edge::Foreign;
  int64_t pass_depth = kPanelDepth;  ///< The most that a tile sums before it is stored.
};

/// Takes about `steps_of(rows, depth, pass_depth)` steps of `ahead`.
template <class T>
void multiply(TableProduct<T> product, Prefetcher& ahead);

template <class T>
void multiply(const TableProduct<T>& product) {
  Prefetcher idle;
  multiply(product, idle);
}

int64_t steps_of(int64_t rows, int64_t depth, int64_t pass_depth = kPanelDepth);

}  // namespace fl::cpu::FUSELET_ISA
