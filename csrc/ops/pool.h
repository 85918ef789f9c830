#pragma once

#include <optional>
#include <vector>

#include "ops/operand.h"

namespace fl::ops {

/// Each list has one size for each spatial axis, or one for all.
struct PoolOptions {
  Shape kernel;
  Shape stride;  ///< Empty for the kernel's size.
  Shape padding{0}, dilation{1};
  bool ceil_mode = false;
  bool count_padding = true;
  std::optional<int64_t> divisor;
  /// If set, windows adapt to give this output size, where -1 keeps the input's, and the rest is unused.
  std::optional<Shape> output;
};

struct MaxPooled {
  Tensor values;
  Tensor indices;  ///< If asked for: each maximum's position in its flattened image.
};

MaxPooled max_pool(const char* op, const Tensor& x, int spatial, const PoolOptions& options,
                   bool wants_indices);
/// Zeros of the spatial `size`, with each element of x at its index.
Tensor max_unpool(const Tensor& x, const Tensor& indices, const Shape& size);
Tensor avg_pool(const char* op, const Tensor& x, int spatial, const PoolOptions& options);

}  // namespace fl::ops
