// The inner loops of reductions: down the columns of a tile, and along one of its rows.
#pragma once

#include <algorithm>
#include <limits>

#include "cpu/map/routines/machine.h"

namespace fl::cpu::FUSELET_ISA {

/// How many values a lane combines before it joins the total.
inline constexpr int64_t kRunLength = 32;
/// Independent vectors in flight, to hide the latency of each step.
inline constexpr int kInFlight = 4;

template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

template <class T>
const T* row_of(const Values& values, int64_t row) {
  return reinterpret_cast<const T*>(values.data + row * values.row_step);
}

/// Calls `body<Vectors>(rows, column)` on panels of `values` that are that many vectors wide, and
/// `done(rows)` after each run of rows. The last panel may reach past the last column.
template <class T, class Body, class Done>
FUSELET_INLINE void for_each_panel(const Values& values, const Body& body, const Done& done) {
  for (int64_t first = 0; first < values.rows; first += kRunLength) {
    const Values rows{values.data + first * values.row_step, values.row_step,
                      std::min(kRunLength, values.rows - first), values.columns};
    int64_t column = 0;
    for (; column + kInFlight * kLanes<T> <= rows.columns; column += kInFlight * kLanes<T>)
      body.template operator()<kInFlight>(rows, column);
    for (; column < rows.columns; column += kLanes<T>) body.template operator()<1>(rows, column);
    done(rows);
  }
}

// clang-format off
struct Add {
  template <class T> static constexpr T kIdentity = 0;
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return formulas::add(a, b); }
};
struct Multiply {
  template <class T> static constexpr T kIdentity = 1;
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return formulas::mul(a, b); }
};
struct Larger {
  template <class T> static constexpr T kIdentity =
      std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return formulas::maximum(b, a); }
  template <class T> FUSELET_INLINE static bool beats(T a, T b) { return !(a <= b) & (b == b); }
};
struct Smaller {
  template <class T> static constexpr T kIdentity =
      std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
  template <class V> FUSELET_INLINE static V apply(V a, V b) { return formulas::minimum(b, a); }
  template <class T> FUSELET_INLINE static bool beats(T a, T b) { return !(a >= b) & (b == b); }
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

/// Combines `map` of up to `kChunk` contiguous values.
template <class Op, class T, class Map>
FUSELET_INLINE T fold_chunk(const T* x, int64_t count, const Map& map) {
  constexpr int n = kLanes<T>;
  const Vec<T> identity = splat(Op::template kIdentity<T>);
  Vec<T> result = identity;
  int64_t i = 0;
  if (count >= kInFlight * n) {
    Vec<T> partial[kInFlight] = {identity, identity, identity, identity};
    for (; i + kInFlight * n <= count; i += kInFlight * n) {
#pragma GCC unroll 4
      for (int k = 0; k < kInFlight; ++k) partial[k] = Op::apply(partial[k], map(load(x + i + k * n)));
    }
    result = Op::apply(Op::apply(partial[0], partial[1]), Op::apply(partial[2], partial[3]));
  }
  for (; i + n <= count; i += n) result = Op::apply(result, map(load(x + i)));
  if (i < count) result = Op::apply(result, lane_indices<T>() < T(count - i) ? map(load(x + i)) : identity);
  return fold_lanes<Op>(result);
}

}  // namespace fl::cpu::FUSELET_ISA
