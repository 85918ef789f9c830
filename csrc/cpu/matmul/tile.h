// The micro-kernel under every product and convolution: a block of sums that stays in registers while outer
// products are added to it. Its users differ only in where they find the factors.
#pragma once

#include <algorithm>

#include "core/shape.h"
#include "cpu/vector.h"

namespace fl::cpu::FUSELET_ISA {

/// Marks a lambda that must melt into its caller, or the sums would leave their registers.
#define FUSELET_INLINED __attribute__((always_inline))

/// The widest tile: 6 x 2 vectors with 16 registers, and 6 x 4 with 32.
inline constexpr int kTileVectors = kVectorRegisters / 8;
template <class T>
inline constexpr int kTileColumns = kTileVectors * kLanes<T>;

/// The rows that fit beside one row of the right factor, a broadcast and, without FMA, a product.
constexpr int tile_rows(int vectors, int limit) {
  constexpr int spare = kVectorBytes == 16 && kVectorRegisters == 16 ? 2 : 1;
  return std::min((kVectorRegisters - vectors - spare) / vectors, limit);
}

/// Calls `body(i)` for each i below N, with no loop left.
template <int N, class F>
FUSELET_INLINE void unrolled(const F& body) {
#pragma GCC unroll 36
  for (int i = 0; i < N; ++i) body(i);
}

template <class T, int Rows, int Vectors>
struct Tile {
  Vec<T> sums[Rows][Vectors];

  /// Calls `body(row, vector, sum)` in row-major order.
  template <class F>
  FUSELET_INLINE void each(const F& body) {
    unrolled<Rows * Vectors>(
        [&](int i) FUSELET_INLINED { body(i / Vectors, i % Vectors, sums[i / Vectors][i % Vectors]); });
  }

  /// sums[i][j] += left(i) * right(j). The left factor may take j as well.
  template <class Left, class Right>
  FUSELET_INLINE void add(const Left& left, const Right& right) {
    Vec<T> row[Vectors], factor;
    unrolled<Vectors>([&](int j) FUSELET_INLINED { row[j] = right(j); });
    each([&](int i, int j, Vec<T>& sum) FUSELET_INLINED {
      if constexpr (std::is_invocable_v<Left, int, int>)
        factor = left(i, j);
      else if (j == 0)
        factor = left(i);
      sum = multiply_add(factor, row[j], sum);
    });
  }
};

/// Calls `body<count>()` for a `count` from 1 to `Limit`.
template <int Limit, class F>
FUSELET_INLINE void with_constant(int count, const F& body) {
  if constexpr (Limit > 1)
    if (count < Limit) return with_constant<Limit - 1>(count, body);
  body.template operator()<Limit>();
}

/// Cuts `rows` into tiles, and calls `body<Rows>(first row, tiles)` for each run of equal ones. The last two
/// share their rows evenly, because a thin tile has too few sums to hide the latency of a multiply-add.
template <int Limit, class F>
FUSELET_INLINE void for_row_tiles(int64_t rows, const F& body) {
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row, whole = left / Limit - (left % Limit != 0);
    const int height = whole > 0 ? Limit : left > Limit ? (left + 1) / 2 : left;
    const int64_t tiles = std::max<int64_t>(whole, 1);
    with_constant<Limit>(height,
                         [&]<int Rows>() FUSELET_INLINED { body.template operator()<Rows>(row, tiles); });
    row += height * tiles;
  }
}

/// The size of the fewest equal blocks of at most about `limit` that cover `count`, in whole `step`s.
constexpr int64_t even_block(int64_t count, int64_t limit, int64_t step = 1) {
  return round_up(ceil_div(count, ceil_div(count, std::max(limit, step))), step);
}

/// Hides where a value comes from. The compiler then keeps it in a register as written, and does not load it
/// twice, expand it into a table of addresses, or turn a short loop over it into a library call.
template <class V>
FUSELET_INLINE V opaque(V value) {
  if constexpr (sizeof(V) <= sizeof(int64_t)) {
    asm volatile("" : "+r"(value));
  } else {
#if defined(__x86_64__) && !defined(FUSELET_EMULATED_VECTORS)
    asm volatile("" : "+v"(value));
#elif defined(__aarch64__)
    asm volatile("" : "+w"(value));
#endif
  }
  return value;
}

/// ReLU if `floor` is zero, and nothing if it is minus infinity. NaN passes.
template <class V>
FUSELET_INLINE V at_least(V floor, V value) {
  return value < floor ? floor : value;
}

template <class T>
constexpr T floor_of(bool relu) {
  return relu ? T{0} : -__builtin_inff();
}

}  // namespace fl::cpu::FUSELET_ISA
