// Copies between matrices of any strides: rows, fills, and transposes through registers.
#include <algorithm>

#include "cpu/elements.h"
#include "cpu/map/routines/machine.h"
#include "cpu/vector_permute.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
struct Grid {
  T* data;
  int64_t row_stride, column_stride, next_stride;

  static Grid of(Block block) {
    constexpr int64_t size = sizeof(T);
    return {reinterpret_cast<T*>(block.data), block.row_step / size, block.column_step / size,
            block.next_step / size};
  }
  T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Grid transposed() const { return {data, column_stride, row_stride, next_stride}; }
  Grid from_row(int64_t row) const { return {at(row, 0), row_stride, column_stride, next_stride}; }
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
  const auto write_rows = [&](const auto& vector_at) __attribute__((always_inline)) {
    const int64_t last = columns - N;
    const auto for_each_row = [&](const auto& body) __attribute__((always_inline)) {
      for (int64_t row = 0; row < rows; ++row) {
        const auto source = vector_at(from.data + row * from.row_stride);
        body([source, out = to.data + row * to.row_stride](int64_t i) { store(out + i, source(i)); });
      }
    };
    if (last == 0) return for_each_row([](const auto& write) { write(0); });
    if (last <= N) return for_each_row([=](const auto& write) { write(0), write(last); });
    for_each_row([=](const auto& write) {
      int64_t i = 0;
      for (; i + N < last; i += 2 * N) write(i), write(i + N);
      if (i < last) write(i);
      write(last);
    });
  };
  if (from.column_stride == 0)
    write_rows([](const T* in) { return [value = splat<T, N>(*in)](int64_t) { return value; }; });
  else
    write_rows([](const T* in) { return [in](int64_t i) { return load<T, N>(in + i); }; });
}

/// Repeats each of a run of elements `columns` times, which is fewer than the lanes. Returns how many are
/// done.
template <class T>
int64_t repeat_elements(T* to, const T* from, int64_t rows, int columns) {
  constexpr int n = kLanes<T>;
  MaskOf<Vec<T>> sources[n];
  for (int k = 0; k < columns; ++k)
    sources[k] =
        __builtin_convertvector((lane_indices<float>() + (k * n + 0.5f)) / float(columns), MaskOf<Vec<T>>);
  int64_t row = 0;
  for (; row + n <= rows; row += n) {
    const Vec<T> elements = load(from + row);
    for (int k = 0; k < columns; ++k, to += n) store(to, permute(elements, sources[k]));
  }
  return row;
}

/// Rows of fewer than N elements that follow each other are written whole, spilling over into the next.
template <class T, int N>
void copy_short_rows(Grid<T> to, Grid<T> from, int64_t rows, int64_t columns) {
  const int64_t spilling = to.row_stride == columns ? std::max<int64_t>(rows - N, 0) : 0;
  copy_rows<T, N>(to, from, spilling, N);
  to = to.from_row(spilling), from = from.from_row(spilling);
  if (columns >= 2 && columns <= 4) return copy_rows<T, 2>(to, from, rows - spilling, columns);
  copy_elements(to, from, rows - spilling, columns);
}

/// Moves `loads` vectors down the columns of `from` to `stores` vectors along the rows of `to`. Neither is
/// above the template's bound. The next tile is prefetched, since the hardware cannot follow so many streams.
template <class T, int MostLoads, int MostStores>
FUSELET_INLINE void transpose_block(Grid<T> to, Grid<T> from, int64_t row, int64_t column, int loads,
                                    int stores) {
  Vec<T> block[kLanes<T>]{};
  const T* in = from.data + column * from.column_stride + row;
#pragma GCC unroll 16
  for (int i = 0; i < MostLoads; ++i, in += from.column_stride) {
    if (i < loads) block[i] = load(in);
    if (MostStores == kLanes<T> && i < loads) __builtin_prefetch(in + from.next_stride);
  }
  transpose<T>(block);
  T* out = to.data + row * to.row_stride + column;
#pragma GCC unroll 16
  for (int i = 0; i < MostStores; ++i, out += to.row_stride)
    if (i < stores) store(out, block[i]);
}

/// `to` has contiguous rows and `from` contiguous columns. Returns how many rows are done.
template <class T>
int64_t transpose_blocks(Grid<T> to, Grid<T> from, int64_t rows, int64_t columns) {
  constexpr int n = kLanes<T>, half = n / 2;
  if (columns < n) {
    if (to.row_stride != columns) return 0;
    // Each row spills over into the next.
    int64_t row = 0;
    for (; row + 2 * n <= rows; row += n)
      (columns <= half ? transpose_block<T, half, n>(to, from, row, 0, columns, n)
                       : transpose_block<T, n, n>(to, from, row, 0, columns, n));
    return row;
  }
  for (int64_t next_column = 0; next_column < columns; next_column += n) {
    const int64_t column = std::min(next_column, columns - n);
    if (rows <= half)
      transpose_block<T, n, half>(to, from, 0, column, n, rows);
    else if (rows < n)
      transpose_block<T, n, n - 1>(to, from, 0, column, n, rows);
    else
      for (int64_t row = 0; row < rows; row += n)
        transpose_block<T, n, n>(to, from, std::min(row, rows - n), column, n, n);
  }
  return rows;
}

template <class T>
void copy_grid(Grid<T> to, Grid<T> from, int64_t rows, int64_t columns) {
  if (columns == 1 || (to.column_stride != 1 && to.row_stride == 1 && rows > 1)) {
    to = to.transposed(), from = from.transposed();
    std::swap(rows, columns);
  }
  const auto skip = [&](int64_t done) { to = to.from_row(done), from = from.from_row(done), rows -= done; };
  if (to.column_stride == 1 && from.column_stride <= 1) {
    if constexpr (sizeof(T) == 4)
      if (columns < kLanes<T> && to.row_stride == columns && from.column_stride == 0 && from.row_stride == 1)
        skip(repeat_elements(to.data, from.data, rows, columns));
    constexpr int kNarrow = 16 / sizeof(T);
    if (columns >= kLanes<T>) return copy_rows<T, kLanes<T>>(to, from, rows, columns);
    if (columns >= kNarrow) return copy_rows<T, kNarrow>(to, from, rows, columns);
    if (columns > 1) return copy_short_rows<T, kNarrow>(to, from, rows, columns);
  }
  if constexpr (sizeof(T) >= 4) {
    if (to.column_stride == 1 && from.row_stride == 1 && rows > 1)
      skip(transpose_blocks(to, from, rows, columns));
  }
  copy_elements(to, from, rows, columns);
}

}  // namespace

void copy(int64_t size, Block to, Block from, int64_t rows, int64_t columns) {
  with_element_size(size, [&]<class T>() { copy_grid(Grid<T>::of(to), Grid<T>::of(from), rows, columns); });
}

void fill(int64_t size, std::byte* strip, const std::byte* element) {
  with_element_size(size, [&]<class T>() {
    const Vec<T> value = splat(*reinterpret_cast<const T*>(element));
#pragma GCC unroll 16
    for (int i = 0; i < kStrip; i += kLanes<T>) store(reinterpret_cast<T*>(strip) + i, value);
  });
}

}  // namespace fl::cpu::FUSELET_ISA
