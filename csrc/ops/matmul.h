#pragma once

#include "ops/operand.h"

namespace fl::ops {

Tensor matmul(const Tensor& a, const Tensor& b);
/// x weight^T + bias. The bias may be null.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace fl::ops
