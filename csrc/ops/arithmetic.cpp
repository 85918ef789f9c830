#include "ops/checked.h"
#include "ops/creation.h"
#include "ops/elementwise.h"

namespace fl::ops {
namespace {

Pair promoted(const char* op, const Operand& a, const Operand& b) {
  return {op, a, b, result_type({&a, &b})};
}

Pair promoted_to_floating(const char* op, const Operand& a, const Operand& b) {
  return {op, a, b, floating_type(result_type({&a, &b}))};
}

Pair numbers(const char* op, const Operand& a, const Operand& b) {
  Pair pair = promoted(op, a, b);
  require(pair.dtype != DType::Bool, op, ": not defined for two bool tensors");
  return pair;
}

Pair dividing(const char* op, const Operand& a, const Operand& b) {
  Pair pair = numbers(op, a, b);
  if (is_floating(pair.dtype)) return pair;
  require_fits(a, pair.dtype);
  require_fits(b, pair.dtype);
  if (b.tensor)
    pair.b = checked_divisor(pair.b);
  else if (b.number.integer() == 0)
    throw check_error(CheckKind::Division, 0, 0);
  return pair;
}

// A tie shares the gradient, and NaN passes it to both sides.
Tensor extremum(const char* op, Opcode opcode, const Operand& a, const Operand& b) {
  const Pair pair = promoted(op, a, b);
  require_fits(b, pair.dtype);
  const bool largest = opcode == Opcode::Maximum;
  if (pair.dtype == DType::Bool) return Tensor(pair.apply(largest ? Opcode::Or : Opcode::And));
  return track(op, pair.apply(opcode), {pair.a, pair.b}, {pair.a, pair.b},
               [largest](const Backward& b, size_t input) {
                 const Tensor own = b.saved(input), other = b.saved(1 - input);
                 return where(largest ? lt(own, other) : gt(own, other), 0,
                              where(eq(own, other), b.grad() / 2, b.grad()));
               });
}

Tensor number_power(const Tensor& base, Scalar exponent, DType dtype) {
  const double power = exponent.real();
  const Tensor x = to(base, dtype);
  require(is_floating(dtype) || power >= 0, "pow: an integer cannot be raised to the negative power ", power);
  if (power == 2 && dtype != DType::Bool) return square(x);
  if (power == 0.5) return sqrt(x);
  if (power == -1) return reciprocal(x);
  return track("pow", numbers("pow", x, exponent).apply(Opcode::Pow), {x}, {x},
               [power](const Backward& b, size_t) {
                 return power == 0 ? zeros_like(b.grad()) : b.grad() * (power * pow(b.saved(0), power - 1));
               });
}

}  // namespace

Pair::Pair(const char* op, const Operand& first, const Operand& second, DType dtype) : op(op), dtype(dtype) {
  const Device device = common_device(op, {&first, &second});
  a = as_tensor(first, dtype, device);
  b = as_tensor(second, dtype, device);
}

Value Pair::apply(Opcode opcode) const {
  return elementwise(op, opcode, is_comparison(opcode) ? DType::Bool : dtype, {a.value(), b.value()});
}

Tensor add(const Operand& a, const Operand& b) {
  const Pair pair = promoted("add", a, b);
  prune_spent_history(pair.a);
  prune_spent_history(pair.b);
  return track("add", pair.apply(pair.dtype == DType::Bool ? Opcode::Or : Opcode::Add), {pair.a, pair.b}, {},
               pass_through);
}

Tensor sub(const Operand& a, const Operand& b) {
  const Pair pair = numbers("sub", a, b);
  prune_spent_history(pair.a);
  return track("sub", pair.apply(Opcode::Sub), {pair.a, pair.b}, {},
               [](const Backward& b, size_t input) { return input == 0 ? b.grad() : -b.grad(); });
}

Tensor mul(const Operand& a, const Operand& b) {
  const Pair pair = promoted("mul", a, b);
  const Value product = pair.apply(pair.dtype == DType::Bool ? Opcode::And : Opcode::Mul);
  // As in PyTorch, scaling by a number can be walked again without retain_graph.
  if (!a.tensor || !b.tensor)
    return track(
        "mul", product, {a.tensor ? pair.a : pair.b}, {},
        [factor = a.tensor ? b.number : a.number](const Backward& b, size_t) { return b.grad() * factor; });
  return track("mul", product, {pair.a, pair.b}, {if_needed(pair.a, pair.b), if_needed(pair.b, pair.a)},
               [](const Backward& b, size_t input) { return b.grad() * b.saved(input); });
}

Tensor div(const Operand& a, const Operand& b) {
  const Pair pair = promoted_to_floating("div", a, b);
  if (!b.tensor)
    return track("div", pair.apply(Opcode::Div), {pair.a}, {},
                 [divisor = b.number](const Backward& b, size_t) { return b.grad() / divisor; });
  return track("div", pair.apply(Opcode::Div), {pair.a, pair.b}, {if_needed(pair.b, pair.a), pair.b},
               [](const Backward& b, size_t input) {
                 const Tensor divisor = b.saved(1);
                 return input == 0 ? b.grad() / divisor : -b.grad() * (b.saved(0) / divisor / divisor);
               });
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  const Pair pair = dividing("floor_divide", a, b);
  return track("floor_divide", pair.apply(Opcode::FloorDiv), {pair.a, pair.b}, {}, no_slope);
}

Tensor trunc_divide(const Operand& a, const Operand& b) {
  const Pair pair = dividing("div", a, b);
  if (is_floating(pair.dtype))
    return track("div", trunc(Tensor(pair.apply(Opcode::Div))).value(), {pair.a, pair.b}, {}, no_slope);
  const Tensor rounded_down = ne(Tensor(pair.apply(Opcode::Remainder)), 0) & ne(lt(pair.a, 0), lt(pair.b, 0));
  return Tensor(pair.apply(Opcode::FloorDiv)) + rounded_down;
}

Tensor remainder(const Operand& a, const Operand& b) {
  const Pair pair = dividing("remainder", a, b);
  return track("remainder", pair.apply(Opcode::Remainder), {pair.a, pair.b},
               {if_needed(pair.b, pair.a), if_needed(pair.b, pair.b)}, [](const Backward& b, size_t input) {
                 return input == 0 ? b.grad() : -b.grad() * floor_divide(b.saved(0), b.saved(1));
               });
}

Tensor pow(const Operand& base, const Operand& exponent) {
  if (base.tensor && !exponent.tensor)
    return number_power(base.tensor, exponent.number, result_type({&base, &exponent}));
  const Pair pair = numbers("pow", base, exponent);
  return track(
      "pow", pair.apply(Opcode::Pow), {pair.a, pair.b}, {pair.a, pair.b},
      [](const Backward& b, size_t input) {
        const Tensor x = b.saved(0), power = b.saved(1);
        if (input == 0) return b.grad() * where(eq(power, 0), 0, power * pow(x, power - 1));
        return b.grad() * where(eq(x, 0) & ge(power, 0), 0, b.result() * log(x));
      },
      Saves::Result);
}

Tensor atan2(const Operand& y, const Operand& x) {
  const Pair pair = promoted_to_floating("atan2", y, x);
  return track("atan2", pair.apply(Opcode::Atan2), {pair.a, pair.b}, {pair.a, pair.b},
               [](const Backward& b, size_t input) {
                 const Tensor y = b.saved(0), x = b.saved(1), radius_squared = x * x + y * y;
                 return b.grad() * (input == 0 ? x : -y) / where(eq(radius_squared, 0), 1, radius_squared);
               });
}

Tensor maximum(const Operand& a, const Operand& b) { return extremum("maximum", Opcode::Maximum, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return extremum("minimum", Opcode::Minimum, a, b); }

Tensor mul_add(const Operand& a, const Operand& b, const Operand& c) {
  const DType dtype = result_type({&a, &b, &c});
  if (!is_floating(dtype)) return add(mul(a, b), c);
  const Device device = common_device("mul_add", {&a, &b, &c});
  const Tensor x = as_tensor(a, dtype, device), y = as_tensor(b, dtype, device),
               z = as_tensor(c, dtype, device);
  prune_spent_history(z);
  return track("mul_add", elementwise("mul_add", Opcode::MulAdd, dtype, {x.value(), y.value(), z.value()}),
               {x, y, z}, {if_needed(x, y), if_needed(y, x)}, [](const Backward& b, size_t input) {
                 return input == 2 ? b.grad() : b.grad() * b.saved(input);
               });
}

// Measuring from the nearer end makes both ends exact.
Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight) {
  require_floating("lerp", start);
  const Tensor step = end - start;
  if (!weight.tensor) {
    const double share = weight.number.real();
    return std::abs(share) < 0.5 ? mul_add(step, share, start) : mul_add(step, share - 1, end);
  }
  return where(lt(abs(weight.tensor), 0.5), mul_add(step, weight, start),
               mul_add(step, weight.tensor - 1, end));
}

Tensor clamp(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  require(low || high, "clamp: at least one of min and max must be given");
  // The whole gradient goes to x where it lies on a bound.
  const auto bounded = [](const Tensor& x, const Operand& bound, Opcode opcode) {
    const Pair pair = numbers("clamp", x, bound);
    require_fits(bound, pair.dtype);
    const bool from_below = opcode == Opcode::Maximum;
    return track("clamp", pair.apply(opcode), {pair.a, pair.b}, {pair.a, pair.b},
                 [from_below](const Backward& b, size_t input) {
                   const Tensor larger = b.saved(!from_below), smaller = b.saved(from_below);
                   return where(input == 0 ? ge(larger, smaller) : lt(larger, smaller), b.grad(), 0);
                 });
  };
  const Tensor raised = low ? bounded(x, *low, Opcode::Maximum) : x;
  return high ? bounded(raised, *high, Opcode::Minimum) : raised;
}

}  // namespace fl::ops
