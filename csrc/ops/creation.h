#pragma once

#include "ops/operand.h"

namespace fl::ops {

/// Whether a tensor of this type can hold the number, apart from rounding.
bool fits_in(Scalar number, DType dtype);

/// For a number that is to be stored. Arithmetic wraps around instead.
void require_fits(const Operand& operand, DType dtype);

Tensor full(const Shape& shape, Scalar number, DType dtype, Device device);
Tensor zeros_like(const Tensor& like);
/// The gradient rule of a step function.
inline Tensor no_slope(const Backward& b, size_t) { return zeros_like(b.grad()); }
/// 0, 1, ... as int64 along `axis` of a tensor whose other axes have size 1.
Tensor positions(int64_t count, int axis, size_t rank, Device device);
Tensor arange(Scalar start, Scalar end, Scalar step, DType dtype, Device device);
Tensor linspace(double start, double end, int64_t steps, DType dtype, Device device);
Tensor eye(int64_t rows, int64_t columns, DType dtype, Device device);

}  // namespace fl::ops
