// Sorting and searching, of int32, int64, float32 or float64. `formulas/ordering.h` gives the order.
#pragma once

#include <cstdint>

namespace fl {

/// The first `count` elements of each row of x[rows, length] in a stable sort.
/// Results: int64 positions[rows, count] and values[rows, count].
struct SortAttributes {
  int64_t rows, length, count, descending;
};

/// For each of values[rows, count], how many elements of that row of sorted[rows, length] lie below it, or
/// with `right` not above it. Inputs: sorted, values. Result: int64 [rows, count].
struct SearchAttributes {
  int64_t rows, length, count, right;
};

}  // namespace fl
