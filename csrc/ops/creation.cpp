#include "ops/creation.h"

#include <cmath>

#include "ops/elementwise.h"

namespace fl::ops {

bool fits_in(Scalar number, DType dtype) {
  const double value = number.real();
  switch (dtype) {
    case DType::UInt8: return value > -1 && value < 256;
    case DType::Int32: return value >= INT32_MIN && value <= INT32_MAX;
    case DType::Int64: return !number.is_real() || std::abs(value) < 0x1p63;
    default: return true;
  }
}

void require_fits(const Operand& operand, DType dtype) {
  require(operand.tensor || fits_in(operand.number, dtype), "the number ", operand.number.real(),
          " does not fit in ", dtype);
}

Tensor full(const Shape& shape, Scalar number, DType dtype, Device device) {
  require_fits(number, dtype);
  return Tensor(constant(number, dtype, device, shape));
}

Tensor zeros_like(const Tensor& like) { return full(like.shape(), 0, like.dtype(), like.device()); }

Tensor positions(int64_t count, int axis, size_t rank, Device device) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return Tensor(record({Op::Generate, Sequence::Count, DType::Int64, shape}, device));
}

Tensor arange(Scalar start, Scalar end, Scalar step, DType dtype, Device device) {
  const bool real = start.is_real() || end.is_real() || step.is_real();
  const long double distance =
      real ? end.real() - start.real() : static_cast<long double>(end.integer()) - start.integer();
  const long double steps = real ? static_cast<double>(distance) / step.real() : distance / step.integer();
  require(std::isfinite(steps) && steps >= 0, "arange: cannot go from ", start.real(), " to ", end.real(),
          " in steps of ", step.real());
  const Tensor index = positions(static_cast<int64_t>(std::min(std::ceil(steps), 0x1p62L)), 0, 1, device);
  if (real) return to(to(index, DType::Float64) * step + start, dtype);
  return to(start.integer() == 0 && step.integer() == 1 ? index : index * step + start, dtype);
}

// Each half counts from its own end, so that both ends are exact.
Tensor linspace(double start, double end, int64_t steps, DType dtype, Device device) {
  require(steps >= 0, "linspace: the number of steps must not be negative, got ", steps);
  const Tensor index = to(positions(steps, 0, 1, device), DType::Float64);
  const double step = (end - start) / std::max<int64_t>(steps - 1, 1);
  return to(where(lt(index, (steps + 1) / 2), start + index * step, end - (steps - 1 - index) * step), dtype);
}

Tensor eye(int64_t rows, int64_t columns, DType dtype, Device device) {
  return to(eq(positions(rows, 0, 2, device), positions(columns, 1, 2, device)), dtype);
}

}  // namespace fl::ops
