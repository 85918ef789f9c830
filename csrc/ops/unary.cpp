#include <limits>
#include <numbers>

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/fused.h"

namespace fl::ops {
namespace {

/// The gradient of x, from that of the result and one saved tensor.
using Derivative = Tensor (*)(const Tensor& grad, const Tensor& saved);

Tensor floating(const Tensor& x) { return to(x, floating_type(x.dtype())); }

Value apply(const char* name, Opcode opcode, const Tensor& x) {
  require(x.dtype() != DType::Bool, name, ": not defined for bool tensors");
  return elementwise(name, opcode, x.dtype(), {x.value()});
}

Tensor from_input(const char* name, Opcode opcode, const Tensor& x, Derivative derivative) {
  return track(name, apply(name, opcode, x), {x}, {x},
               [=](const Backward& b, size_t) { return derivative(b.grad(), b.saved(0)); });
}

Tensor from_result(const char* name, Opcode opcode, const Tensor& x, Derivative derivative) {
  return track(
      name, apply(name, opcode, x), {x}, {},
      [=](const Backward& b, size_t) { return derivative(b.grad(), b.result()); }, Saves::Result);
}

Tensor stepwise(const char* name, Opcode opcode, const Tensor& x) {
  return track(name, apply(name, opcode, x), {x}, {}, no_slope);
}

Tensor rounded(const char* name, Opcode opcode, const Tensor& x) {
  return is_integer(x.dtype()) ? clone(x) : stepwise(name, opcode, x);
}

Tensor gate(const Tensor& grad, const Tensor& y) {
  return track("relu_backward",
               elementwise("relu_backward", Opcode::Gate, grad.dtype(), {grad.value(), y.value()}), {grad, y},
               {y}, [](const Backward& b, size_t input) {
                 return input == 0 ? gate(b.grad(), b.saved(0)) : zeros_like(b.grad());
               });
}

Tensor leaked(const Tensor& value, const Tensor& x, double slope) {
  return where(gt(x, 0), value, value * slope);
}

Tensor gently_leaked(const Tensor& x, double slope) { return maximum(x * slope, x); }

// A formula of several steps rounds to bfloat16 only at its end.
template <class Formula>
Tensor composed(const Tensor& x, Formula formula) {
  const DType dtype = floating_type(x.dtype());
  return to(formula(to(x, arithmetic_type(dtype))), dtype);
}

Tensor cosine_from_sine(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

// Replaces the gradient of a composed formula where the chain rule would meet 0 / 0.
Tensor with_derivative(const char* name, const Tensor& result, const Tensor& x, Derivative derivative) {
  return track(name, result.value(), {x}, {x},
               [=](const Backward& b, size_t) { return derivative(b.grad(), b.saved(0)); });
}

}  // namespace

Tensor neg(const Tensor& x) {
  return track("neg", apply("neg", Opcode::Neg, x), {x}, {},
               [](const Backward& b, size_t) { return -b.grad(); });
}

Tensor abs(const Tensor& x) {
  return from_input("abs", Opcode::Abs, x, [](auto& g, auto& x) { return g * sign(x); });
}
Tensor sign(const Tensor& x) {
  return x.dtype() == DType::Bool ? clone(x) : stepwise("sign", Opcode::Sign, x);
}
Tensor relu(const Tensor& x) { return from_result("relu", Opcode::Relu, x, gate); }

Tensor leaky_relu(const Tensor& x, double slope) {
  require_floating("leaky_relu", x);
  const bool is_gentle = slope >= std::numeric_limits<float>::min() && slope <= 1;
  const Tensor result =
      is_gentle ? fused<gently_leaked>(x.detach(), slope) : fused<leaked>(x.detach(), x.detach(), slope);
  return track("leaky_relu", result.value(), {x}, {x},
               [slope](const Backward& b, size_t) { return fused<leaked>(b.grad(), b.saved(0), slope); });
}

Tensor floor(const Tensor& x) { return rounded("floor", Opcode::Floor, x); }
Tensor ceil(const Tensor& x) { return rounded("ceil", Opcode::Ceil, x); }
Tensor round(const Tensor& x) { return rounded("round", Opcode::Round, x); }
Tensor trunc(const Tensor& x) { return rounded("trunc", Opcode::Trunc, x); }

Tensor sqrt(const Tensor& x) {
  return from_result("sqrt", Opcode::Sqrt, floating(x), [](auto& g, auto& y) { return g / (y + y); });
}

Tensor safe_sqrt(const Tensor& x) {
  return from_result("sqrt", Opcode::Sqrt, x, [](auto& g, auto& y) {
    const Tensor zero = eq(y, 0);
    return where(zero, 0, g / where(zero, 1, y + y));
  });
}

Tensor rsqrt(const Tensor& x) {
  return from_result("rsqrt", Opcode::Rsqrt, floating(x),
                     [](auto& g, auto& y) { return -0.5 * g * (y * y * y); });
}

Tensor reciprocal(const Tensor& x) { return 1 / x; }

Tensor square(const Tensor& x) {
  const Tensor base = x.dtype() == DType::Bool ? to(x, DType::Int64) : x;
  const Value value = base.value();
  return track("square", elementwise("square", Opcode::Mul, base.dtype(), {value, value}), {base}, {base},
               [](const Backward& b, size_t) { return b.grad() * (2 * b.saved(0)); });
}

Tensor exp(const Tensor& x) {
  return from_result("exp", Opcode::Exp, floating(x), [](auto& g, auto& y) { return g * y; });
}
Tensor expm1(const Tensor& x) {
  return from_result("expm1", Opcode::Expm1, floating(x), [](auto& g, auto& y) { return g * (y + 1); });
}
Tensor log(const Tensor& x) {
  return from_input("log", Opcode::Log, floating(x), [](auto& g, auto& x) { return g / x; });
}
Tensor log1p(const Tensor& x) {
  return from_input("log1p", Opcode::Log1p, floating(x), [](auto& g, auto& x) { return g / (x + 1); });
}
Tensor log2(const Tensor& x) {
  return composed(x, [](const Tensor& x) { return log(x) / std::numbers::ln2; });
}
Tensor log10(const Tensor& x) {
  return composed(x, [](const Tensor& x) { return log(x) / std::numbers::ln10; });
}

Tensor sin(const Tensor& x) {
  return from_input("sin", Opcode::Sin, floating(x), [](auto& g, auto& x) { return g * cos(x); });
}
Tensor cos(const Tensor& x) {
  return from_input("cos", Opcode::Cos, floating(x), [](auto& g, auto& x) { return -g * sin(x); });
}
Tensor tan(const Tensor& x) {
  return composed(x, [](const Tensor& x) { return sin(x) / cos(x); });
}

Tensor asin(const Tensor& x) {
  const Tensor result = composed(x.detach(), [](const Tensor& x) { return atan2(x, cosine_from_sine(x)); });
  return with_derivative("asin", result, x, [](auto& g, auto& x) { return g / cosine_from_sine(x); });
}

Tensor acos(const Tensor& x) {
  const Tensor result = composed(x.detach(), [](const Tensor& x) { return atan2(cosine_from_sine(x), x); });
  return with_derivative("acos", result, x, [](auto& g, auto& x) { return -g / cosine_from_sine(x); });
}

Tensor atan(const Tensor& x) { return atan2(x, 1); }

Tensor sinh(const Tensor& x) {
  const Tensor result = composed(x.detach(), [](const Tensor& x) { return 0.5 * (expm1(x) - expm1(-x)); });
  return with_derivative("sinh", result, x, [](auto& g, auto& x) { return g * cosh(x); });
}

Tensor cosh(const Tensor& x) {
  const Tensor result = composed(x.detach(), [](const Tensor& x) { return 0.5 * (exp(x) + exp(-x)); });
  return with_derivative("cosh", result, x, [](auto& g, auto& x) { return g * sinh(x); });
}

Tensor tanh(const Tensor& x) {
  return from_result("tanh", Opcode::Tanh, floating(x), [](auto& g, auto& y) { return g * (1 - y * y); });
}

Tensor sigmoid(const Tensor& x) {
  return from_result("sigmoid", Opcode::Sigmoid, floating(x),
                     [](auto& g, auto& y) { return g * (1 - y) * y; });
}

Tensor erf(const Tensor& x) {
  return from_input("erf", Opcode::Erf, floating(x),
                    [](auto& g, auto& x) { return 2 * std::numbers::inv_sqrtpi * g * exp(-(x * x)); });
}

}  // namespace fl::ops
