// The inner loops of reductions: down the columns of a tile, and along one of its rows.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/map/routines/machine.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int64_t kRunLength = Reducer::kRunLength;
/// Independent vectors in flight, to hide the latency of each step.
inline constexpr int kInFlight = 4;

template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

template <class T>
const T* row_of(const Values& values, int64_t row) {
  return reinterpret_cast<const T*>(values.data + row * values.row_step);
}

/// Calls `body<Vectors>(run, rows, column)` on panels that are that many vectors wide, and `done(run)` after
/// each run of rows. `rows` counts within the run. The last panel may reach past the last column.
template <class T, class Body, class Done>
FUSELET_INLINE void for_each_panel(const Values& values, const Body& body, const Done& done) {
  // Prefetchers can follow only a few long rows at once.
  const int64_t height = values.columns * sizeof(T) >= 1024 ? 4 : kRunLength;
  for (int64_t first = 0; first < values.rows; first += kRunLength) {
    const Values run{values.data + first * values.row_step, values.row_step,
                     std::min(kRunLength, values.rows - first), values.columns};
    for (int64_t row = 0; row < run.rows; row += height) {
      const Range rows{row, std::min(row + height, run.rows)};
      int64_t column = 0;
      for (; column + kInFlight * kLanes<T> <= run.columns; column += kInFlight * kLanes<T>)
        body.template operator()<kInFlight>(run, rows, column);
      for (; column < run.columns; column += kLanes<T>) body.template operator()<1>(run, rows, column);
    }
    done(run);
  }
}

/// Vectors of integers become unsigned, so that they wrap as the formulas' scalars do.
template <class V>
FUSELET_INLINE auto wrapping(V value) {
  if constexpr (requires { requires std::is_integral_v<ElementOf<V>>; })
    return (Vec<std::make_unsigned_t<ElementOf<V>>, kLengthOf<V>>)value;
  else
    return value;
}

// clang-format off
struct Add {
  template <class T> static constexpr T kIdentity = 0;
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return (V)formulas::add(wrapping(a), wrapping(b)); }
};
struct Multiply {
  template <class T> static constexpr T kIdentity = 1;
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return (V)formulas::mul(wrapping(a), wrapping(b)); }
};
struct Larger {
  template <class T> static constexpr T kIdentity =
      std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return Formula<Opcode::Maximum>::apply(b, a); }
  template <class T> FUSELET_INLINE static auto falls_short(T a, T b) { return a <= b; }
};
struct Smaller {
  template <class T> static constexpr T kIdentity =
      std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return Formula<Opcode::Minimum>::apply(b, a); }
  template <class T> FUSELET_INLINE static auto falls_short(T a, T b) { return a >= b; }
};
// clang-format on

template <class Op, int Left = 16, class V>
FUSELET_INLINE ElementOf<V> fold_lanes(V v) {
  constexpr int half = kLengthOf<V> / 2;
  if constexpr (sizeof(V) > 16)
    return fold_lanes<Op>(Op::apply(shuffle<LanesFrom<0>, half>(v, v), shuffle<LanesFrom<half>, half>(v, v)));
  else if constexpr (Left == 1)
    return v[0];
  else  // The last steps stay in a whole vector, since scalar comparisons become branches.
    return fold_lanes<Op, std::min(Left / 2, half)>(
        Op::apply(v, shuffle<LanesFrom<std::min(Left / 2, half)>, 2 * half>(v, v)));
}

template <class T>
inline constexpr int64_t kChunk = kRunLength * kInFlight * kLanes<T>;

/// Combines each of the `maps` of contiguous values. Rounding grows with their count beyond `kChunk`.
template <class Op, class T, class... Maps>
FUSELET_INLINE std::array<T, sizeof...(Maps)> fold_chunk(const T* x, int64_t count, const Maps&... maps) {
  return [&]<size_t... M>(std::index_sequence<M...>) __attribute__((always_inline)) {
    constexpr int n = kLanes<T>;
    const Vec<T> identity = splat(Op::template kIdentity<T>);
    Vec<T> result[] = {(void(M), identity)...};
    int64_t i = 0;
    if (count >= kInFlight * n) {
      Vec<T> parts[sizeof...(M)][kInFlight];
#pragma GCC unroll 4
      for (int k = 0; k < kInFlight; ++k) ((parts[M][k] = maps(load(x + k * n))), ...);
      for (i = kInFlight * n; i + kInFlight * n <= count; i += kInFlight * n) {
#pragma GCC unroll 4
        for (int k = 0; k < kInFlight; ++k)
          ((parts[M][k] = Op::apply(parts[M][k], maps(load(x + i + k * n)))), ...);
      }
      ((result[M] = Op::apply(Op::apply(parts[M][0], parts[M][1]), Op::apply(parts[M][2], parts[M][3]))),
       ...);
    }
    for (; i + n <= count; i += n) ((result[M] = Op::apply(result[M], maps(load(x + i)))), ...);
    if (i < count) {
      const auto inside = lane_indices<T>() < T(count - i);
      ((result[M] = Op::apply(result[M], inside ? maps(load(x + i)) : identity)), ...);
    }
    return std::array<T, sizeof...(M)>{fold_lanes<Op>(result[M])...};
  }(std::index_sequence_for<Maps...>{});
}

/// Values are centred on the mean of their first eighth, which lies within three deviations of their own.
template <class T>
int64_t sample_of(int64_t count) {
  return std::min(count, round_up(ceil_div(count, 8), kLanes<T>));
}

template <class T>
FUSELET_INLINE T centre_of(const T* x, int64_t count) {
  const int64_t sample = sample_of<T>(count);
  return x[0] + fold_chunk<Add>(x, sample, [=](Vec<T> v) { return v - x[0]; })[0] * (T(1) / sample);
}

/// Of the distances of contiguous values from a centre, and of their squares.
template <class T>
FUSELET_INLINE std::pair<T, T> sums_about(T centre, const T* x, int64_t count) {
  const auto [sum, squares] = fold_chunk<Add>(
      x, count, [=](Vec<T> v) { return v - centre; }, [=](Vec<T> v) { return (v - centre) * (v - centre); });
  return {sum, squares};
}

/// Whether `fold_rows` can take these rows, which is quicker than folding the lanes of each.
template <class T>
bool folds_abreast(const Values& values) {
  return values.rows >= kLanes<T> && values.columns <= kRunLength * kLanes<T>;
}

/// Calls `body(first)` on groups of a row for each lane. The last group overlaps the one before.
template <class T, class Body>
FUSELET_INLINE void for_each_group(int64_t rows, const Body& body) {
  for (int64_t first = 0; first < rows; first += kLanes<T>) body(std::min(first, rows - kLanes<T>));
}

/// Blocks of lanes from two vectors in turn.
template <int N, int Block>
struct Alternating {
  static constexpr int lane(int i) { return i & Block ? N + i : i; }
};

template <int Block>
struct Swapped {
  static constexpr int lane(int i) { return i ^ Block; }
};

/// Lane i combines the lanes of `parts[i]`, which are lost.
template <class Op, int Block = 1, class V>
FUSELET_INLINE V fold_each(V* parts) {
  constexpr int n = kLengthOf<V>;
#pragma GCC unroll 8
  for (int i = 0; i < n / (2 * Block); ++i) {
    const V a = parts[2 * i], b = parts[2 * i + 1], others = shuffle<Alternating<n, Block>, n>(b, a);
    parts[i] = Op::apply(shuffle<Alternating<n, Block>, n>(a, b), shuffle<Swapped<Block>, n>(others, others));
  }
  if constexpr (2 * Block == n)
    return parts[0];
  else
    return fold_each<Op, 2 * Block>(parts);
}

/// Lane i combines `map(vector, first + i, column)` over the first `count` values of that row.
template <class Op, class T, class Map>
FUSELET_INLINE Vec<T> fold_rows(const Values& values, int64_t first, int64_t count, const Map& map) {
  constexpr int n = kLanes<T>;
  const auto term = [&](int i, int64_t column) {
    return map(load(row_of<T>(values, first + i) + column), first + i, column);
  };
  const int64_t last = (count - 1) / n * n;
  const auto inside = lane_indices<T>() < T(count - last);
  Vec<T> parts[n];
#pragma GCC unroll 16
  for (int i = 0; i < n; ++i) parts[i] = inside ? term(i, last) : splat(Op::template kIdentity<T>);
  for (int64_t column = 0; column < last; column += n) {
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) parts[i] = Op::apply(parts[i], term(i, column));
  }
  return fold_each<Op>(parts);
}

}  // namespace fl::cpu::FUSELET_ISA
