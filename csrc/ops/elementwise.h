// Elementwise ops, with PyTorch's broadcasting, type promotion and gradients.
#pragma once

#include <optional>

#include "ops/operand.h"

namespace fl::ops {

// unary.cpp
Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor round(const Tensor& x);
Tensor trunc(const Tensor& x);
Tensor sqrt(const Tensor& x);
/// The same, but its derivatives at zero are zero, as norms need.
Tensor safe_sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor square(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor erf(const Tensor& x);

// arithmetic.cpp
Tensor add(const Operand& a, const Operand& b);
Tensor sub(const Operand& a, const Operand& b);
Tensor mul(const Operand& a, const Operand& b);
Tensor div(const Operand& a, const Operand& b);
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor trunc_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor atan2(const Operand& y, const Operand& x);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
/// a * b + c.
Tensor mul_add(const Operand& a, const Operand& b, const Operand& c);
Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight);
Tensor clamp(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high);

// logic.cpp
Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);
Tensor bitwise_not(const Tensor& x);
Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor logical_not(const Tensor& x);
Tensor logical_and(const Operand& a, const Operand& b);
Tensor logical_or(const Operand& a, const Operand& b);
Tensor logical_xor(const Operand& a, const Operand& b);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan);
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);

/// Two operands in the type of the result, on one device.
struct Pair {
  Pair(const char* op, const Operand& first, const Operand& second, DType dtype);
  Value apply(Opcode opcode) const;

  const char* op;
  DType dtype;
  Tensor a, b;
};

}  // namespace fl::ops

namespace fl {

/// Formulas read better with operators. At least one side is a tensor.
template <class A, class B>
concept TensorOperands = std::same_as<A, Tensor> || std::same_as<B, Tensor>;

inline Tensor operator-(const Tensor& x) { return ops::neg(x); }
template <class A, class B>
  requires TensorOperands<A, B>
Tensor operator+(const A& a, const B& b) {
  return ops::add(a, b);
}
template <class A, class B>
  requires TensorOperands<A, B>
Tensor operator-(const A& a, const B& b) {
  return ops::sub(a, b);
}
template <class A, class B>
  requires TensorOperands<A, B>
Tensor operator*(const A& a, const B& b) {
  return ops::mul(a, b);
}
template <class A, class B>
  requires TensorOperands<A, B>
Tensor operator/(const A& a, const B& b) {
  return ops::div(a, b);
}
inline Tensor operator&(const Tensor& a, const Tensor& b) { return ops::bitwise_and(a, b); }
inline Tensor operator|(const Tensor& a, const Tensor& b) { return ops::bitwise_or(a, b); }
inline Tensor operator~(const Tensor& x) { return ops::bitwise_not(x); }

}  // namespace fl
