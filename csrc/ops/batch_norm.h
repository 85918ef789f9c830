#pragma once

#include "ops/operand.h"

namespace fl::ops {

/// All but `x` may be null, except that evaluation needs the running statistics. Training updates them in
/// place.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum, double eps);

}  // namespace fl::ops
