#include <cmath>

#include "core/layout.h"
#include "ops/creation.h"
#include "ops/elementwise.h"

namespace fl::ops {
namespace {

Tensor compare(const char* op, Opcode opcode, const Operand& a, const Operand& b) {
  DType dtype = result_type({&a, &b});
  const Operand* number = !a.tensor ? &a : !b.tensor ? &b : nullptr;
  // A number outside the tensor's range must not wrap around into it.
  if (number && is_integer(dtype) && !fits_in(number->number, dtype)) dtype = DType::Int64;
  Pair pair(op, a, b, dtype);
  pair.a = to(pair.a, dtype);
  pair.b = to(pair.b, dtype);
  return Tensor(pair.apply(opcode));
}

Tensor bitwise(const char* op, Opcode opcode, const Operand& a, const Operand& b) {
  const Pair pair(op, a, b, result_type({&a, &b}));
  require(!is_floating(pair.dtype), op, ": expected bool or integer tensors, got ", pair.dtype);
  return Tensor(pair.apply(opcode));
}

Tensor logical(const char* op, Opcode opcode, const Operand& a, const Operand& b) {
  return Tensor(Pair(op, a, b, DType::Bool).apply(opcode));
}

}  // namespace

Tensor eq(const Operand& a, const Operand& b) { return compare("eq", Opcode::Equal, a, b); }
Tensor ne(const Operand& a, const Operand& b) { return compare("ne", Opcode::NotEqual, a, b); }
Tensor lt(const Operand& a, const Operand& b) { return compare("lt", Opcode::Less, a, b); }
Tensor le(const Operand& a, const Operand& b) { return compare("le", Opcode::LessEqual, a, b); }
Tensor gt(const Operand& a, const Operand& b) { return compare("gt", Opcode::Less, b, a); }
Tensor ge(const Operand& a, const Operand& b) { return compare("ge", Opcode::LessEqual, b, a); }

Tensor bitwise_not(const Tensor& x) {
  require(!is_floating(x.dtype()), "bitwise_not: expected a bool or integer tensor, got ", x.dtype());
  return Tensor(elementwise("bitwise_not", Opcode::Not, x.dtype(), {x.value()}));
}

Tensor bitwise_and(const Operand& a, const Operand& b) { return bitwise("bitwise_and", Opcode::And, a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return bitwise("bitwise_or", Opcode::Or, a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return bitwise("bitwise_xor", Opcode::Xor, a, b); }

Tensor logical_not(const Tensor& x) { return ~to(x, DType::Bool); }
Tensor logical_and(const Operand& a, const Operand& b) { return logical("logical_and", Opcode::And, a, b); }
Tensor logical_or(const Operand& a, const Operand& b) { return logical("logical_or", Opcode::Or, a, b); }
Tensor logical_xor(const Operand& a, const Operand& b) { return logical("logical_xor", Opcode::Xor, a, b); }

Tensor isnan(const Tensor& x) { return ne(x, x); }
Tensor isinf(const Tensor& x) { return is_floating(x.dtype()) ? eq(abs(x.detach()), HUGE_VAL) : isnan(x); }
Tensor isfinite(const Tensor& x) { return is_floating(x.dtype()) ? lt(abs(x.detach()), HUGE_VAL) : eq(x, x); }

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  require_same_dtype("isclose", {a, b});
  require(rtol >= 0 && atol >= 0, "isclose: the tolerances must not be negative, got ", rtol, " and ", atol);
  const GradMode no_grad(false);
  const DType dtype = arithmetic_type(floating_type(a.dtype()));
  const Tensor distance = abs(to(a, dtype) - to(b, dtype));
  const Tensor close = eq(a, b) | (isfinite(distance) & le(distance, atol + rtol * abs(to(b, dtype))));
  return equal_nan ? close | (isnan(a) & isnan(b)) : close;
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  require(condition.dtype() == DType::Bool, "where: expected a bool condition, got ", condition.dtype());
  const Operand given = condition;
  const DType dtype = result_type({&a, &b});
  require_fits(a, dtype);
  require_fits(b, dtype);
  const Device device = common_device("where", {&given, &a, &b});
  const Tensor mask = to(condition, device), x = as_tensor(a, dtype, device), y = as_tensor(b, dtype, device);
  return track("where", elementwise("where", Opcode::Where, dtype, {mask.value(), x.value(), y.value()}),
               {x, y}, {mask}, [](const Backward& b, size_t input) {
                 return input == 0 ? where(b.saved(0), b.grad(), 0) : where(b.saved(0), 0, b.grad());
               });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  require(mask.dtype() == DType::Bool, "masked_fill: expected a bool mask, got ", mask.dtype());
  require(!value.tensor || value.tensor.rank() == 0,
          "masked_fill: the value must be a number or a 0-d tensor");
  return where(mask,
               value.tensor ? to(value.tensor, x.dtype()) : full({}, value.number, x.dtype(), x.device()), x);
}

}  // namespace fl::ops
