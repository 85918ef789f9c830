#pragma once

#include <vector>

#include "ops/operand.h"

namespace fl::ops {

/// Nearest rounds the position of a pixel's corner down, and NearestExact that of its centre.
enum class Filter { Nearest, NearestExact, Linear, Cubic };

struct ResampleOptions {
  Filter filter;
  Shape size;
  /// For each spatial axis, how far apart the outputs are, in inputs. If empty, it is the ratio of the sizes.
  std::vector<double> spacing;
  bool align_corners = false;
  bool antialias = false;  ///< Widens the filter where the image shrinks.
};

/// Resizes the spatial axes of (batch, channels, ...), with PyTorch's positions and weights.
Tensor resample(const Tensor& x, const ResampleOptions& options);

/// Along each spatial axis, output i is input `sources[axis][i]`.
Tensor select_pixels(const Tensor& x, const std::vector<Shape>& sources);

}  // namespace fl::ops
