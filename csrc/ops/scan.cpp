#include "graph/routines/scan.h"

#include "graph/routine_call.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/ordering.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

Value record_scan(ScanKind kind, const Tensor& x, int axis, bool reversed = false) {
  if (x.rank() == 0 || x.shape()[axis] <= 1) return clone(x).value();
  const Shape& shape = x.shape();
  const ScanAttributes attributes{kind, element_count(Shape(shape.begin(), shape.begin() + axis)),
                                  shape[axis], element_count(Shape(shape.begin() + axis + 1, shape.end())),
                                  reversed};
  const DType wide = std::max(arithmetic_type(x.dtype()), DType::Int64);
  return cast(record_routine(Routine::Scan, pack(attributes), {cast(x.value(), wide)}, {{wide, shape}})[0],
              x.dtype());
}

Tensor running_sum(const Tensor& x, int axis, bool reversed) {
  return track("cumsum", record_scan(ScanKind::Sum, x, axis, reversed), {x}, {},
               [=](const Backward& b, size_t) { return running_sum(b.grad(), axis, !reversed); });
}

// As in `sum`, integers and bools add up in int64.
Tensor in_total_type(const Tensor& x, std::optional<DType> dtype) {
  return to(x, dtype.value_or(std::max(x.dtype(), DType::Int64)));
}

// x[i + distance] along the axis, and `filler` past its ends.
Tensor shifted(const Tensor& x, int axis, int64_t distance, double filler) {
  Shape pads(2 * (x.rank() - axis), 0);
  pads[pads.size() - 2] = -distance;
  pads.back() = distance;
  return constant_pad(x, pads, filler);
}

// The gradient at i is y[i - 1] r[i], where r[i] = grad[i] + x[i + 1] r[i + 1]. Solving that by doubling
// needs no division, so it holds at zeros.
Tensor running_product_grad(const Tensor& x, const Tensor& y, const Tensor& grad, int axis) {
  if (x.size() <= 1 || x.shape()[axis] == 1) return grad;
  Tensor total = widened(grad), factor = shifted(widened(x), axis, 1, 0);
  for (int64_t distance = 1; distance < x.shape()[axis]; distance *= 2) {
    total = total + factor * shifted(total, axis, distance, 0);
    factor = factor * shifted(factor, axis, distance, 0);
  }
  return shifted(y, axis, -1, 1) * total;
}

std::pair<Tensor, Tensor> running_extreme(const char* op, ScanKind kind, const Tensor& x,
                                          int64_t given_axis) {
  const int axis = wrap_axis(op, given_axis, x.rank());
  if (x.rank() == 0) return {clone(x), full({}, 0, DType::Int64, x.device())};
  const Tensor extremes(record_scan(kind, x, axis));
  // Positions are quickest to handle in float32, so long as that holds them exactly.
  const int64_t length = x.shape()[axis];
  const Tensor own =
      to(positions(length, axis, x.rank(), x.device()), length <= 1 << 24 ? DType::Float32 : DType::Int64);
  const Tensor leads = where(eq(x, extremes), own, where(isnan(x), own, 0));
  const Tensor places(cast(record_scan(ScanKind::Max, leads, axis), DType::Int64));
  return {track(op, extremes.value(), {x}, {places},
                [axis](const Backward& b, size_t) {
                  return put(zeros_like(b.grad()), axis, b.saved(0), b.grad(), true);
                }),
          places};
}

}  // namespace

Tensor cumsum(const Tensor& x, int64_t axis, std::optional<DType> dtype) {
  return running_sum(in_total_type(x, dtype), wrap_axis("cumsum", axis, x.rank()), false);
}

Tensor cumprod(const Tensor& given, int64_t given_axis, std::optional<DType> dtype) {
  const int axis = wrap_axis("cumprod", given_axis, given.rank());
  const Tensor x = in_total_type(given, dtype);
  return track(
      "cumprod", record_scan(ScanKind::Product, x, axis), {x}, {x},
      [axis](const Backward& b, size_t) {
        return running_product_grad(b.saved(0), b.result(), b.grad(), axis);
      },
      Saves::Result);
}

std::pair<Tensor, Tensor> cummax(const Tensor& x, int64_t axis) {
  return running_extreme("cummax", ScanKind::Max, x, axis);
}

std::pair<Tensor, Tensor> cummin(const Tensor& x, int64_t axis) {
  return running_extreme("cummin", ScanKind::Min, x, axis);
}

}  // namespace fl::ops
