// Copies between matrices of any strides: rows, fills, and transposes through registers.
#include <algorithm>

#include "cpu/elements.h"
#include "cpu/map/routines/machine.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
struct Grid {
  T* data;
  int64_t row_stride, column_stride;

  static Grid of(Block block) {
    constexpr int64_t size = sizeof(T);
    return {reinterpret_cast<T*>(block.data), block.row_step / size, block.column_step / size};
  }
  T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Grid transposed() const { return {data, column_stride, row_stride}; }
};

template <class T>
void copy_elements(Grid<T> to, Grid<T> from, int64_t rows, int64_t columns) {
  if (columns < 8 && rows > columns) {
    to = to.transposed(), from = from.transposed();
    std::swap(rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    T* out = to.at(row, 0);
    const T* in = from.at(row, 0);
    if (to.column_stride == 1 && from.column_stride == 2) {
      for (int64_t i = 0; i < columns; ++i) out[i] = in[2 * i];
      continue;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i) out[i * to.column_stride] = in[i * from.column_stride];
  }
}

/// Writes rows of at least N contiguous elements. A row's last vector overlaps the one before.
template <class T, int N>
void copy_rows(Grid<T> to, Grid<T> from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    T* out = to.at(row, 0);
    const T* in = from.at(row, 0);
    if (from.column_stride == 0) {
      const auto value = splat<T, N>(*in);
      for (int64_t i = 0; i < columns - N; i += N) store(out + i, value);
      store(out + columns - N, value);
    } else {
      for (int64_t i = 0; i < columns - N; i += N) store(out + i, load<T, N>(in + i));
      store(out + columns - N, load<T, N>(in + columns - N));
    }
  }
}

/// `to` has contiguous rows and `from` contiguous columns, both at least a vector long.
template <class T>
void transpose_blocks(Grid<T> to, Grid<T> from, int64_t rows, int64_t columns) {
  constexpr int n = kLanes<T>;
  for (int64_t next_column = 0; next_column < columns; next_column += n) {
    for (int64_t next_row = 0; next_row < rows; next_row += n) {
      const int64_t row = std::min(next_row, rows - n), column = std::min(next_column, columns - n);
      Vec<T> block[n];
#pragma GCC unroll 16
      for (int i = 0; i < n; ++i) block[i] = load(from.data + (column + i) * from.column_stride + row);
      transpose<T>(block);
#pragma GCC unroll 16
      for (int i = 0; i < n; ++i) store(to.data + (row + i) * to.row_stride + column, block[i]);
    }
  }
}

template <class T>
void copy_grid(Grid<T> to, Grid<T> from, int64_t rows, int64_t columns) {
  if (columns == 1 || (to.column_stride != 1 && to.row_stride == 1 && rows > 1)) {
    to = to.transposed(), from = from.transposed();
    std::swap(rows, columns);
  }
  if (to.column_stride == 1 && from.column_stride <= 1) {
    constexpr int kNarrow = 16 / sizeof(T);
    if (columns >= kLanes<T>) return copy_rows<T, kLanes<T>>(to, from, rows, columns);
    if (columns >= kNarrow) return copy_rows<T, kNarrow>(to, from, rows, columns);
  }
  if constexpr (sizeof(T) >= 4) {
    if (to.column_stride == 1 && from.row_stride == 1 && std::min(rows, columns) >= kLanes<T>)
      return transpose_blocks(to, from, rows, columns);
  }
  copy_elements(to, from, rows, columns);
}

}  // namespace

void copy(int64_t size, Block to, Block from, int64_t rows, int64_t columns) {
  with_element_size(size, [&]<class T>() { copy_grid(Grid<T>::of(to), Grid<T>::of(from), rows, columns); });
}

}  // namespace fl::cpu::FUSELET_ISA
