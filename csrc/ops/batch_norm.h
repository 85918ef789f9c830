#pragma once

#include "ops/operand.h"

namespace fl::ops {

/// What training updates in place. Any of them may be null.
struct RunningStatistics {
  Tensor mean, variance, batches;
};

/// The weight and bias may be null. Evaluation needs the running mean and variance.
Tensor batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight, const Tensor& bias,
                  bool training, double momentum, double eps);

}  // namespace fl::ops
