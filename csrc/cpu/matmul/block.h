#pragma once

#include <cstdint>

namespace fl::cpu::FUSELET_ISA {

/// Part of a matrix. One of the steps is 1.
template <class T>
struct Factor {
  const T* data;
  int64_t row_step, column_step;

  const T* at(int64_t row, int64_t column) const { return data + row * row_step + column * column_step; }
  Factor from(int64_t row, int64_t column) const { return {at(row, column), row_step, column_step}; }
  Factor transposed() const { return {data, column_step, row_step}; }
};

/// One task's share of c = a b.
template <class T>
struct ProductBlock {
  Factor<T> a, b;
  T* c;
  int64_t c_step;
  int64_t rows, columns, depth;
  const T* bias = nullptr;
  bool relu = false;
  bool padded = false;  ///< As in `Product`.

  /// The product b' a', which is the transpose of this one, with padded rows at `to`.
  ProductBlock transposed(T* to, int64_t to_step) const {
    return {.a = b.transposed(),
            .b = a.transposed(),
            .c = to,
            .c_step = to_step,
            .rows = columns,
            .columns = rows,
            .depth = depth,
            .padded = true};
  }
};

}  // namespace fl::cpu::FUSELET_ISA
