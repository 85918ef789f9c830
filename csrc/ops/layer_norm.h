#pragma once

#include "ops/operand.h"

namespace fl::ops {

/// Normalises the last `axes` axes. The weight and bias have their shape, and may be null.
Tensor layer_norm(const Tensor& x, int axes, const Tensor& weight, const Tensor& bias, double eps);
/// Normalises each group of channels of each example. The weight and bias are vectors, and may be null.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double eps);

}  // namespace fl::ops
