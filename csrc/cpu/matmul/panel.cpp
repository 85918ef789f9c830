#include "cpu/matmul/panel.h"

#include <array>

#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
constexpr int kNarrow = 16 / sizeof(T);

/// A vector of 16-byte pieces, which start `step` apart.
template <class T, int N = kLanes<T>>
FUSELET_INLINE Vec<T, N> load_pieces(const T* from, int64_t step) {
  if constexpr (N == kNarrow<T>)
    return load<T, N>(from);
  else
    return shuffle<LanesFrom<0>, N>(load_pieces<T, N / 2>(from, step),
                                    load_pieces<T, N / 2>(from + N / 2 / kNarrow<T> * step, step));
}

/// A few rows of a whole vector of columns. The loads do the part of a transposition that crosses a vector's
/// 16-byte pieces, for which shuffles are slow.
template <class T>
FUSELET_INLINE void pack_whole_rows(const T* from, int64_t column_step, T* to, int64_t to_step) {
  constexpr int lanes = kLanes<T>, n = kNarrow<T>;
  std::array<Vec<T>, n> rows;
  unrolled<n>([&](int i) FUSELET_INLINED { rows[i] = load_pieces(from + i * column_step, n * column_step); });
  unrolled<n / 2>([&](int) FUSELET_INLINED {
    const std::array old = rows;
    unrolled<n / 2>([&](int i) FUSELET_INLINED {
      rows[2 * i] = shuffle<Interleaved<lanes, n, 1, false>, lanes>(old[i], old[i + n / 2]);
      rows[2 * i + 1] = shuffle<Interleaved<lanes, n, 1, true>, lanes>(old[i], old[i + n / 2]);
    });
  });
  unrolled<n>([&](int i) FUSELET_INLINED { store(to + i * to_step, rows[i]); });
}

/// Packs up to one vector's worth of columns whose elements are contiguous along the rows.
template <class T>
void pack_transposed(const T* from, int64_t column_step, int64_t rows, int columns, T* to, int64_t to_step) {
  constexpr int lanes = kLanes<T>;
  int64_t row = 0;
  for (; columns == lanes && row + kNarrow<T> <= rows; row += kNarrow<T>)
    pack_whole_rows(from + row, column_step, to + row * to_step, to_step);
  for (; row < rows; row += lanes) {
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
  template void pack(const T*, int64_t, int64_t, int64_t, int64_t, T*, int64_t); \
  template void sum_parts(int, const T*, int64_t, int64_t, T*, const T*, int64_t, bool);
FUSELET_INSTANTIATE(float)
FUSELET_INSTANTIATE(double)

}  // namespace fl::cpu::FUSELET_ISA
