// Shorthands for recording the basic nodes. They trust their arguments and know nothing of gradients.
#pragma once

#include "core/scalar.h"
#include "graph/node.h"

namespace fl {

/// `length` positions along an axis, `step` apart.
struct Range {
  int axis;
  int64_t start, length, step = 1;
};

/// Its number is an argument of the plan, not part of the structure.
Value constant(Scalar number, DType dtype, Device device, const Shape& shape = {});
/// The inputs must broadcast together; the error names `name`.
Value elementwise(const char* name, Opcode opcode, DType dtype, Values inputs);
Value copy_of(const Value& value);
Value row_major_copy(const Value& value);
Value cast(const Value& value, DType dtype);
Value broadcast(const Value& value, const Shape& shape);
/// Keeps the reduced axes, with size 1. The value must have a type that the reduction takes.
Value reduce(Reduction reduction, const Value& value, AxisMask axes);

Value reshape(const Value& value, const Shape& shape);
Value permute(const Value& value, const Axes& axes);
Value slice(const Value& value, const Range& range);
Value slice_update(const Value& base, const Range& range, const Value& update);
/// The sum of two gradients of one shape and type. Where the second is a slice in zeros, only that slice is
/// touched, so the gradients of n slices of a tensor do not cost n sweeps of it.
Value add_gradients(const Value& total, const Value& part);

}  // namespace fl
