#pragma once

#include <cstdint>
#include <ostream>

#include "core/small_vector.h"

namespace fl {

inline constexpr int kMaxRank = 16;

using Shape = SmallVector<int64_t, 5>;
/// Steps between neighbours along each axis, in elements. Zero repeats an element; none is negative.
using Strides = Shape;
/// A list of axes. As a memory order, it runs from the outermost axis to the innermost.
using Axes = Shape;
/// Bit i stands for axis i.
using AxisMask = uint32_t;

constexpr bool has_axis(AxisMask mask, size_t axis) { return (mask >> axis) & 1; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

inline int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

inline std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '(';
  for (size_t i = 0; i < shape.size(); ++i) out << (i ? ", " : "") << shape[i];
  return out << (shape.size() == 1 ? ",)" : ")");
}

}  // namespace fl
