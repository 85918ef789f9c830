#include "ops/elementwise.h"

#include <cmath>

#include "bindings/api.h"
#include "bindings/arrays.h"
#include "ops/reduce.h"

namespace fl::bindings {
namespace {

using ops::Operand;

template <Tensor (*Op)(const Operand&, const Operand&)>
Tensor on_tensor(const Tensor& a, const Operand& b) {
  return Op(a, b);
}

Operand scaled(const Operand& operand, std::optional<Scalar> factor) {
  if (!factor) return operand;
  if (operand.tensor) return ops::mul(operand, *factor);
  if (operand.number.is_real() || factor->is_real()) return operand.number.real() * factor->real();
  return static_cast<uint64_t>(operand.number.integer()) * factor->integer();
}

Tensor add_scaled(const Operand& a, const Operand& b, std::optional<Scalar> alpha) {
  return alpha && b.tensor ? ops::mul_add(b, *alpha, a) : ops::add(a, scaled(b, alpha));
}

Tensor sub_scaled(const Operand& a, const Operand& b, std::optional<Scalar> alpha) {
  return ops::sub(a, scaled(b, alpha));
}

Tensor round_to(const Tensor& x, int64_t decimals) {
  if (decimals == 0) return ops::round(x);
  ops::require_floating("round", x);
  const double unit = std::pow(10, std::abs(double(decimals)));
  const Tensor wide = ops::widened(x);
  return ops::to(decimals > 0 ? ops::round(wide * unit) / unit : ops::round(wide / unit) * unit, x.dtype());
}

Tensor divide(const Operand& a, const Operand& b, const std::optional<std::string>& rounding) {
  require(!rounding || *rounding == "trunc" || *rounding == "floor",
          "div: rounding_mode must be None, 'trunc' or 'floor', got '", rounding.value_or(""), "'");
  return (!rounding ? ops::div : *rounding == "floor" ? ops::floor_divide : ops::trunc_divide)(a, b);
}

py::object where(const Tensor& condition, const std::optional<Operand>& a, const std::optional<Operand>& b) {
  if (a.has_value() != b.has_value())
    fail(ErrorKind::Type, "where: expected both input and other, or neither");
  if (a) return to_python(ops::where(condition, *a, *b));
  return to_python(condition).attr("nonzero")("as_tuple"_a = true);
}

bool holds_everywhere(const Tensor& flags) { return only_element("all", ops::all(flags)).integer(); }

void bind_unary(Api& api) {
  using namespace ops;
  const std::pair<const char*, Tensor (*)(const Tensor&)> kOps[] = {{"neg", neg},
                                                                    {"abs", abs},
                                                                    {"sign", sign},
                                                                    {"relu", relu},
                                                                    {"floor", floor},
                                                                    {"ceil", ceil},
                                                                    {"trunc", trunc},
                                                                    {"sqrt", sqrt},
                                                                    {"rsqrt", rsqrt},
                                                                    {"reciprocal", reciprocal},
                                                                    {"square", square},
                                                                    {"exp", exp},
                                                                    {"expm1", expm1},
                                                                    {"log", log},
                                                                    {"log1p", log1p},
                                                                    {"log2", log2},
                                                                    {"log10", log10},
                                                                    {"sin", sin},
                                                                    {"cos", cos},
                                                                    {"tan", tan},
                                                                    {"asin", asin},
                                                                    {"acos", acos},
                                                                    {"atan", atan},
                                                                    {"sinh", sinh},
                                                                    {"cosh", cosh},
                                                                    {"tanh", tanh},
                                                                    {"sigmoid", sigmoid},
                                                                    {"erf", erf},
                                                                    {"logical_not", logical_not},
                                                                    {"bitwise_not", bitwise_not}};
  for (const auto& [name, op] : kOps) api.with_in_place(name, op);
  api.with_in_place("round", &round_to, py::kw_only(), "decimals"_a = 0);
  api.function(
      "leaky_relu",
      [](const Tensor& x, double slope, bool in_place) {
        return in_place ? update("leaky_relu", x, leaky_relu(x, slope)) : leaky_relu(x, slope);
      },
      "input"_a, "negative_slope"_a = 0.01, "inplace"_a = false);
  api.both("isnan", &ops::isnan);
  api.both("isinf", &ops::isinf);
  api.both("isfinite", &ops::isfinite);
}

// Unlike the methods, the function also takes a number first.
template <auto Op, class... Settings, class... Extra>
void bind_arithmetic(Api& api, const char* name, const Extra&... extra) {
  api.with_in_place(
      name, +[](const Tensor& a, const Operand& b, Settings... settings) { return Op(a, b, settings...); },
      extra...);
  api.function(name, Op, "input"_a, extra...);
}

void bind_binary(Api& api) {
  using namespace ops;
  const std::pair<const char*, Tensor (*)(const Tensor&, const Operand&)> kOps[] = {
      {"floor_divide", on_tensor<floor_divide>},
      {"remainder", on_tensor<ops::remainder>},
      {"atan2", on_tensor<ops::atan2>},
      {"maximum", on_tensor<maximum>},
      {"minimum", on_tensor<minimum>},
      {"eq", on_tensor<eq>},
      {"ne", on_tensor<ne>},
      {"lt", on_tensor<lt>},
      {"le", on_tensor<le>},
      {"gt", on_tensor<gt>},
      {"ge", on_tensor<ge>},
      {"logical_and", on_tensor<logical_and>},
      {"logical_or", on_tensor<logical_or>},
      {"logical_xor", on_tensor<logical_xor>},
      {"bitwise_and", on_tensor<bitwise_and>},
      {"bitwise_or", on_tensor<bitwise_or>},
      {"bitwise_xor", on_tensor<bitwise_xor>}};
  for (const auto& [name, op] : kOps) api.with_in_place(name, op, "other"_a);

  const auto other = "other"_a;
  const auto alpha = "alpha"_a = py::none();
  bind_arithmetic<add_scaled, std::optional<Scalar>>(api, "add", other, py::kw_only(), alpha);
  bind_arithmetic<sub_scaled, std::optional<Scalar>>(api, "sub", other, py::kw_only(), alpha);
  bind_arithmetic<ops::mul>(api, "mul", other);
  bind_arithmetic<divide, const std::optional<std::string>&>(api, "div", other, py::kw_only(),
                                                             "rounding_mode"_a = py::none());
  bind_arithmetic<ops::pow>(api, "pow", "exponent"_a);
}

void bind_compound(Api& api) {
  for (const char* name : {"clamp", "clip"})
    api.with_in_place(name, &ops::clamp, "min"_a = py::none(), "max"_a = py::none());
  api.with_in_place(
      "clamp_min", +[](const Tensor& x, const Operand& low) { return ops::clamp(x, low, {}); }, "min"_a);
  api.with_in_place(
      "clamp_max", +[](const Tensor& x, const Operand& high) { return ops::clamp(x, {}, high); }, "max"_a);
  api.with_in_place("lerp", &ops::lerp, "end"_a, "weight"_a);
  api.with_in_place("masked_fill", &ops::masked_fill, "mask"_a, "value"_a);
  api.with_in_place(
      "addcmul",
      +[](const Tensor& x, const Tensor& a, const Tensor& b, std::optional<Scalar> value) {
        return ops::mul_add(scaled(a, value), b, x);
      },
      "tensor1"_a, "tensor2"_a, py::kw_only(), "value"_a = py::none());
  api.with_in_place(
      "addcdiv",
      +[](const Tensor& x, const Tensor& a, const Tensor& b, std::optional<Scalar> value) {
        return value ? ops::mul_add(a / b, *value, x) : x + a / b;
      },
      "tensor1"_a, "tensor2"_a, py::kw_only(), "value"_a = py::none());
  api.function("where", &where, "condition"_a, "input"_a = py::none(), "other"_a = py::none());
  api.method(
      "where",
      [](const Tensor& x, const Tensor& condition, const Operand& other) {
        return ops::where(condition, x, other);
      },
      "condition"_a, "other"_a);
}

void bind_closeness(Api& api) {
  const auto rtol = "rtol"_a = 1e-5, atol = "atol"_a = 1e-8, equal_nan = "equal_nan"_a = false;
  api.both("isclose", &ops::isclose, "other"_a, rtol, atol, equal_nan);
  api.both(
      "allclose",
      [](const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
        return holds_everywhere(ops::isclose(a, b, rtol, atol, equal_nan));
      },
      "other"_a, rtol, atol, equal_nan);
  api.both(
      "equal",
      [](const Tensor& a, const Tensor& b) {
        return a.shape() == b.shape() && holds_everywhere(ops::eq(a, b));
      },
      "other"_a);
}

}  // namespace

void bind_elementwise(Api& api) {
  bind_unary(api);
  bind_binary(api);
  bind_compound(api);
  bind_closeness(api);
}

}  // namespace fl::bindings
