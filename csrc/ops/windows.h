// What convolution and pooling share: per-axis options, and inputs that may lack the batch dimension.
#pragma once

#include "formulas/geometry.h"
#include "ops/operand.h"

namespace fl::ops {

/// One size for each spatial axis, from that many or from a single one. Each must be at least `lowest`.
Shape per_axis(const char* op, const char* option, const Shape& given, int spatial, int64_t lowest);

/// The input with a batch dimension, which it may have come without.
Tensor with_batch(const char* op, const Tensor& x, int spatial);
/// Removes the batch dimension again if `given` had none.
Tensor like_given(const Tensor& result, const Tensor& given);

/// The last `spatial` of a geometry's axes.
inline std::span<WindowAxis> used_axes(WindowAxis (&axes)[kSpatialAxes], int spatial) {
  return std::span(axes).last(spatial);
}

/// (first, second, one field of each used axis...).
Shape image_shape(int64_t first, int64_t second, const WindowAxis (&axes)[kSpatialAxes], int spatial,
                  long long WindowAxis::* field);

/// (1, channels, 1, ...): a vector that broadcasts along the channels of an image with this many dimensions.
Tensor along_channels(const Tensor& vector, size_t rank);

}  // namespace fl::ops
