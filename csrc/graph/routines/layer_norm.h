#pragma once

#include <cstdint>

namespace fl {

/// Layer norm of each row of x[rows, columns], in float32. Only the CPU has it, since a GPU compiles the maps
/// that it is otherwise made of.
///
/// | Pass | Inputs | Results | Argument |
/// |---|---|---|---|
/// | Forward | x, weight, bias | y, mean, r = 1 / sqrt(variance + eps) | eps |
/// | Backward | x, weight, mean, r, dy | dx, dweight, dbias | |
struct LayerNormAttributes {
  /// A row fills a vector, and is short enough to stay in the cache.
  static constexpr int64_t kLeastColumns = 16, kMostColumns = 8192;

  int64_t rows, columns, backward;
};

}  // namespace fl
