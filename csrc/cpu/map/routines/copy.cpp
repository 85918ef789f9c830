// Copies between matrices of any strides: rows, fills, and transposes through registers.
#include <algorithm>
#include <cstring>

#include "cpu/elements.h"
#include "cpu/kernel.h"
#include "cpu/map/routines/machine.h"
#include "cpu/vector_permute.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
struct Grid {
  T* data;
  int64_t row_stride, column_stride;

  T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Grid transposed() const { return {data, column_stride, row_stride}; }
  Grid from_row(int64_t row) const { return {at(row, 0), row_stride, column_stride}; }
};

template <class T>
FUSELET_INLINE void copy_elements(Grid<T> to, Grid<const T> from, int64_t rows, int64_t columns) {
  if (columns < 8 && rows > columns) {
    to = to.transposed(), from = from.transposed();
    std::swap(rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    T* __restrict out = to.at(row, 0);
    const T* in = from.at(row, 0);
    if (to.column_stride == 1 && from.column_stride == 2) {
      for (int64_t i = 0; i < columns; ++i) out[i] = in[2 * i];
      continue;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i) out[i * to.column_stride] = in[i * from.column_stride];
  }
}

template <int N>
struct Backwards {
  static constexpr int lane(int i) { return N - 1 - i; }
};

template <class V>
FUSELET_INLINE V reversed(V v) {
  return shuffle<Backwards<kLengthOf<V>>, kLengthOf<V>>(v, v);
}

/// Writes contiguous rows of at least two elements, from columns that are `Stride` apart, in the widest
/// vectors that fit. A row's last vector overlaps the one before.
template <class T, int Stride, int N = kLanes<T>>
void copy_rows(const Copy& how, T* to, const T* from, int64_t planes, int64_t rows, int64_t columns) {
  if constexpr (N > 2)
    if (columns < N) return copy_rows<T, Stride, N / 2>(how, to, from, planes, rows, columns);
  const int64_t last = columns - N, to_row = how.to.row, from_row = how.from.row;
  // The hardware cannot follow rows that are each read from their end, so later ones are fetched in order.
  const int64_t ahead = Stride == -1 && rows > 1 ? 2048 / sizeof(T) : 0;
  const auto for_each_row = [&](const auto& body) __attribute__((always_inline)) {
    for (; planes > 0; --planes, to += how.to.plane, from += how.from.plane) {
      T* out = to;
      const T* in = from;
      for (int64_t row = rows; row > 0; --row, out += to_row, in += from_row) {
        body(out, [=, first = splat<T, N>(*in)](int64_t i) {
          if (Stride == -1) __builtin_prefetch(in + ahead + i);
          store(out + i, Stride == 0   ? first
                         : Stride == 1 ? load<T, N>(in + i)
                                       : reversed(load<T, N>(in - i - (N - 1))));
        });
      }
    }
  };
  if (last == 0) return for_each_row([](T*, const auto& write) { write(0); });
  if (N < kLanes<T> || last <= N) return for_each_row([=](T*, const auto& write) { write(0), write(last); });
  if constexpr (N == kLanes<T>) {
    // A long row repays a first vector that brings the rest to a boundary.
    const uintptr_t misfit = columns >= 16 * N ? kVectorBytes - 1 : 0;
    for_each_row([=](T* out, const auto& write) {
      write(0);
      int64_t i = N - (reinterpret_cast<uintptr_t>(out) & misfit) / sizeof(T);
      for (; i + N < last; i += 2 * N) write(i), write(i + N);
      if (i < last) write(i);
      write(last);
    });
  }
}

/// Repeats each of whole vectors of elements `columns` times, which is fewer than the lanes.
template <class T>
void repeat_elements(T* to, const T* from, int64_t rows, int columns) {
  constexpr int n = kLanes<T>;
  MaskOf<Vec<T>> sources[n];
  for (int k = 0; k < columns; ++k)
    sources[k] =
        __builtin_convertvector((lane_indices<float>() + (k * n + 0.5f)) / float(columns), MaskOf<Vec<T>>);
  for (int64_t row = 0; row < rows; row += n) {
    const Vec<T> elements = load(from + row);
    for (int k = 0; k < columns; ++k, to += n) store(to, permute(elements, sources[k]));
  }
}

/// Transposes between `Count` rows that are `pitch` apart and their elements in turn, in loops that the
/// compiler vectorizes.
template <int Count, class T>
void weave(T* __restrict to, const T* __restrict from, int64_t length, int64_t pitch, bool apart) {
  if (apart) {
#pragma GCC ivdep
    for (int64_t i = 0; i < length; ++i)
#pragma GCC unroll 4
      for (int k = 0; k < Count; ++k) to[k * pitch + i] = from[i * Count + k];
  } else {
    for (int64_t i = 0; i < length; ++i)
#pragma GCC unroll 4
      for (int k = 0; k < Count; ++k) to[i * Count + k] = from[k * pitch + i];
  }
}

/// Moves `loads` vectors down the columns of `from` to `stores` vectors along the rows of `to`. Neither is
/// above the template's bound. The next tile is prefetched, since the hardware cannot follow so many streams.
template <class T, int MostLoads, int MostStores>
FUSELET_INLINE void transpose_block(Grid<T> to, Grid<const T> from, int64_t next, int64_t row, int64_t column,
                                    int loads, int stores) {
  Vec<T> block[kLanes<T>]{};
  const T* in = from.data + column * from.column_stride + row;
#pragma GCC unroll 16
  for (int i = 0; i < MostLoads; ++i, in += from.column_stride) {
    if (i < loads) block[i] = load(in);
    if (MostStores == kLanes<T> && i < loads) __builtin_prefetch(in + next);
  }
  transpose<T>(block);
  T* out = to.data + row * to.row_stride + column;
#pragma GCC unroll 16
  for (int i = 0; i < MostStores; ++i, out += to.row_stride)
    if (i < stores) store(out, block[i]);
}

/// `to` has contiguous rows and `from` contiguous columns. Returns how many rows are done.
template <class T>
FUSELET_INLINE int64_t transpose_blocks(Grid<T> to, Grid<const T> from, int64_t next, int64_t rows,
                                        int64_t columns) {
  constexpr int n = kLanes<T>, half = n / 2;
  if (columns < n) {
    if (to.row_stride != columns) return 0;
    // Each row spills over into the next.
    int64_t row = 0;
    for (; row + 2 * n <= rows; row += n)
      (columns <= half ? transpose_block<T, half, n>(to, from, next, row, 0, columns, n)
                       : transpose_block<T, n, n>(to, from, next, row, 0, columns, n));
    return row;
  }
  for (int64_t next_column = 0; next_column < columns; next_column += n) {
    const int64_t column = std::min(next_column, columns - n);
    if (rows <= half)
      transpose_block<T, n, half>(to, from, next, 0, column, n, rows);
    else if (rows < n)
      transpose_block<T, n, n - 1>(to, from, next, 0, column, n, rows);
    else
      for (int64_t row = 0; row < rows; row += n)
        transpose_block<T, n, n>(to, from, next, std::min(row, rows - n), column, n, n);
  }
  return rows;
}

template <class T>
FUSELET_INLINE void copy_grid(Grid<T> to, Grid<const T> from, int64_t next, int64_t rows, int64_t columns) {
  int64_t done = 0;
  if constexpr (sizeof(T) >= 4) {
    if (to.column_stride == 1 && from.row_stride == 1 && rows > 1) {
      if constexpr (sizeof(T) == 4) {
        const bool apart = from.column_stride == rows && rows < columns;
        const int64_t count = apart ? rows : columns, pitch = apart ? to.row_stride : from.column_stride;
        if (count >= 2 && count <= (kLanes<T> > 8 ? 4 : 3) && (apart || to.row_stride == columns))
          return (count == 2   ? weave<2, T>
                  : count == 3 ? weave<3, T>
                               : weave<4, T>)(to.data, from.data, apart ? columns : rows, pitch, apart);
      }
      done = transpose_blocks(to, from, next, rows, columns);
    }
  }
  if (done < rows) copy_elements(to.from_row(done), from.from_row(done), rows - done, columns);
}

template <class T>
void copy_planes(const Copy& how, T* to, const T* from, int64_t planes, int64_t rows, int64_t columns) {
  if constexpr (sizeof(T) == 4) {
    if (columns > 1 && columns < kLanes<T> && rows >= 4 * kLanes<T> && how.to.column == 1 &&
        how.to.row == columns && how.from.column == 0 && how.from.row == 1) {
      const int64_t done = rows / kLanes<T> * kLanes<T>;
      for (int64_t i = 0; i < planes; ++i)
        repeat_elements(to + i * how.to.plane, from + i * how.from.plane, done, columns);
      to += done * columns, from += done, rows -= done;
    }
  }
  if (how.to.column == 1 && columns > 1) {
    if (how.from.column == 1) return copy_rows<T, 1>(how, to, from, planes, rows, columns);
    if (how.from.column == 0) return copy_rows<T, 0>(how, to, from, planes, rows, columns);
    if constexpr (sizeof(T) >= 4)
      if (how.from.column == -1) return copy_rows<T, -1>(how, to, from, planes, rows, columns);
  }
  for (; planes > 0; --planes, to += how.to.plane, from += how.from.plane)
    copy_grid<T>({to, how.to.row, how.to.column}, {from, how.from.row, how.from.column}, how.next, rows,
                 columns);
}

template <int Runs>
FUSELET_INLINE uint8_t* splice_rows(uint8_t* to, std::byte* const* sources, const SplicedRows& part) {
  constexpr int n = std::min(kVectorBytes, SplicedRows::kSpill);
  const uint8_t* from[Runs];
  int64_t bytes[Runs], steps[Runs];
#pragma GCC unroll 4
  for (int k = 0; k < Runs; ++k) {
    const SplicedRows::Run& run = part.runs[k];
    from[k] = reinterpret_cast<uint8_t*>(sources[run.source]) + run.from;
    bytes[k] = run.bytes, steps[k] = run.row_step;
  }
  for (int64_t rows = part.rows; rows > 0; --rows) {
#pragma GCC unroll 4
    for (int k = 0; k < Runs; ++k) {
      int64_t i = 0;
      do store(to + i, load<uint8_t, n>(from[k] + i));
      while ((i += n) < bytes[k]);
      to += bytes[k], from[k] += steps[k];
    }
  }
  return to;
}

}  // namespace

void copy(const Copy& how, std::byte* to, const std::byte* from, int64_t planes, int64_t rows,
          int64_t columns) {
  constexpr int64_t kShortestStream = 1024;
  if (how.streams && how.to.column == 1 && how.from.column == 1 && columns * how.size >= kShortestStream) {
    for (int64_t plane = 0; plane < planes; ++plane)
      for (int64_t row = 0; row < rows; ++row)
        stream(to + (plane * how.to.plane + row * how.to.row) * how.size,
               from + (plane * how.from.plane + row * how.from.row) * how.size, columns * how.size);
    return;
  }
  with_element_size(how.size, [&]<class T>() {
    copy_planes(how, reinterpret_cast<T*>(to), reinterpret_cast<const T*>(from), planes, rows, columns);
  });
}

void splice(std::byte* to, std::byte* const* sources, std::span<const SplicedRows> parts) {
  auto* out = reinterpret_cast<uint8_t*>(to);
  for (const SplicedRows& part : parts) {
    switch (part.runs_in_row) {
      case 1: out = splice_rows<1>(out, sources, part); break;
      case 2: out = splice_rows<2>(out, sources, part); break;
      case 3: out = splice_rows<3>(out, sources, part); break;
      default: out = splice_rows<4>(out, sources, part);
    }
  }
}

void stream(std::byte* to, const std::byte* from, int64_t bytes) {
  int64_t done = 0;
#if defined(__SSE2__)
  done = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLine, bytes);
  if (done > 0) std::memcpy(to, from, done);
  for (; done + kCacheLine <= bytes; done += kCacheLine) {
#if defined(__AVX2__)
    for (int i = 0; i < 2; ++i)
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to + done) + i,
                          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + done) + i));
#else
    for (int i = 0; i < 4; ++i)
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done) + i));
#endif
  }
#endif
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

void end_streams() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

void fill(int64_t size, std::byte* strip, const std::byte* element) {
  with_element_size(size, [&]<class T>() {
    const Vec<T> value = splat(*reinterpret_cast<const T*>(element));
#pragma GCC unroll 16
    for (int i = 0; i < kStrip; i += kLanes<T>) store(reinterpret_cast<T*>(strip) + i, value);
  });
}

}  // namespace fl::cpu::FUSELET_ISA
