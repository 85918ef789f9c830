#include "ops/reduce.h"

#include <cmath>

#include "core/layout.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

// An `Along`, resolved against a shape.
struct Reduced {
  Reduced(const char* op, const Shape& input, const Along& along)
      : mask(along.axes && !along.axes->empty() ? axis_mask(op, *along.axes, input.size()) : ~AxisMask{0}) {
    for (size_t axis = 0; axis < input.size(); ++axis) {
      const bool reduced = has_axis(mask, axis);
      if (reduced) axes.push_back(axis);
      count *= reduced ? input[axis] : 1;
      kept.push_back(reduced ? 1 : input[axis]);
      if (!reduced || along.keep) shape.push_back(kept.back());
    }
  }

  Value apply(Reduction reduction, const Tensor& x) const {
    return fl::reshape(reduce(reduction, x.value(), mask), shape);
  }
  /// A result or its gradient, lined up with the input again.
  Tensor aligned(const Tensor& result) const { return reshape(result, kept); }
  Along keeping() const { return {axes, true}; }

  AxisMask mask;
  Axes axes;
  Shape kept, shape;
  int64_t count = 1;
};

DType sum_type(DType dtype) { return is_floating(dtype) ? arithmetic_type(dtype) : DType::Int64; }

// Sums and products are int64 unless they are floating or the caller names a type.
template <class Reduce>
Tensor in_sum_type(const Tensor& x, std::optional<DType> dtype, Reduce reduce) {
  const DType result = dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::Int64);
  return to(reduce(to(to(x, result), sum_type(result))), result);
}

Tensor comparable(const Tensor& x) {
  return to(x, x.dtype() == DType::Bool ? DType::UInt8 : arithmetic_type(x.dtype()));
}

Reduced nonempty(const char* op, const Tensor& x, const Along& along) {
  Reduced reduced(op, x.shape(), along);
  if (reduced.count == 0)
    fail(along.axes ? ErrorKind::Index : ErrorKind::Runtime, op,
         ": cannot reduce an empty dimension of shape ", x.shape());
  return reduced;
}

// The product of the others. Zeros are set apart in a way that keeps second derivatives right.
Tensor product_of_others(const Tensor& x, const Along& along) {
  const Tensor zero = eq(x, 0), zeros = sum(zero, along), nonzero = where(zero, 1, x);
  const Tensor other_zeros = zeros - zero;
  const Tensor other_zero = sum(where(zero, x, 0), along) - where(zero, x, 0);
  return prod(nonzero, along) / nonzero *
         where(eq(other_zeros, 0), 1, where(eq(other_zeros, 1), other_zero, 0));
}

Tensor extreme(const char* op, Reduction reduction, const Tensor& given, const Along& along) {
  const Reduced reduced = nonempty(op, given, along);
  const Tensor x = comparable(given);
  const auto rule = [reduced](const Backward& b, size_t) {
    const Tensor x = b.saved(0), wins = eq(x, reduced.aligned(b.result())) | isnan(x);
    return where(wins, reduced.aligned(b.grad()) / sum(wins, reduced.keeping()), 0);
  };
  return to(track(op, reduced.apply(reduction, x), {x}, {x}, rule, Saves::Result), given.dtype());
}

Tensor winner(const char* op, Reduction reduction, const Tensor& x, const Along& along) {
  const Reduced reduced = nonempty(op, x, along);
  const Value values = comparable(x.detach()).value();
  const Value found = along.axes ? reduce(reduction, values, reduced.mask)
                                 : reduce(reduction, fl::reshape(values, {x.size()}), 1);
  return Tensor(fl::reshape(found, reduced.shape));
}

std::pair<Tensor, Tensor> extreme_with_winner(const char* op, bool largest, const Tensor& given, int64_t axis,
                                              bool keep) {
  const Along along{Axes{axis}, keep};
  const Reduced reduced = nonempty(op, given, along);
  const Tensor x = comparable(given),
               index = winner(op, largest ? Reduction::ArgMax : Reduction::ArgMin, x, along);
  const auto rule = [reduced](const Backward& b, size_t) {
    if (reduced.axes.empty()) return b.grad();
    const Tensor candidates =
        positions(reduced.count, reduced.axes[0], reduced.kept.size(), b.grad().device());
    return where(eq(candidates, reduced.aligned(b.saved(0))), reduced.aligned(b.grad()), 0);
  };
  return {to(track(op, reduced.apply(largest ? Reduction::Max : Reduction::Min, x), {x}, {index}, rule),
             given.dtype()),
          index};
}

Tensor truth(const char* op, Reduction reduction, const Tensor& x, const Along& along) {
  const Reduced reduced(op, x.shape(), along);
  const DType dtype = x.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  if (along.axes && along.axes->empty()) return clone(to(to(x, DType::Bool), dtype));  // Unlike a sum.
  if (reduced.count == 0) return full(reduced.shape, reduction == Reduction::Min, dtype, x.device());
  return to(Tensor(reduced.apply(reduction, comparable(to(x, DType::Bool)))), dtype);
}

Tensor wide_variance(const char* op, const Tensor& given, const Along& along, double correction) {
  require_floating(op, given);
  const Reduced reduced(op, given.shape(), along);
  const Tensor x = widened(given);
  const Tensor biased =
      track(op, reduced.apply(Reduction::Variance, x), {x}, {x}, [reduced](const Backward& b, size_t) {
        const Tensor x = b.saved(0);
        return reduced.aligned(b.grad()) * (2.0 / reduced.count) * (x - mean(x, reduced.keeping()));
      });
  return correction == 0 ? biased : biased * (reduced.count / std::max(reduced.count - correction, 0.0));
}

// x to a positive power, with derivatives of zero at zero.
Tensor safe_power(const Tensor& x, double power) {
  const Tensor zero = eq(x, 0);
  return where(zero, 0, pow(where(zero, 1, x), power));
}

}  // namespace

Tensor sum(const Tensor& x, const Along& along, std::optional<DType> dtype) {
  const Reduced reduced("sum", x.shape(), along);
  return in_sum_type(x, dtype, [&](const Tensor& x) {
    return track("sum", reduced.apply(Reduction::Sum, x), {x}, {},
                 [kept = reduced.kept](const Backward& b, size_t) { return reshape(b.grad(), kept); });
  });
}

Tensor mean(const Tensor& x, const Along& along, std::optional<DType> dtype) {
  require(is_floating(dtype.value_or(x.dtype())), "mean: expected a floating-point tensor or dtype, got ",
          dtype.value_or(x.dtype()));
  const Reduced reduced("mean", x.shape(), along);
  return in_sum_type(x, dtype, [&](const Tensor& x) {
    return track("mean", reduced.apply(Reduction::Mean, x), {x}, {},
                 [kept = reduced.kept, count = reduced.count](const Backward& b, size_t) {
                   return reshape(b.grad(), kept) / count;
                 });
  });
}

Tensor prod(const Tensor& x, const Along& along, std::optional<DType> dtype) {
  const Reduced reduced("prod", x.shape(), along);
  return in_sum_type(x, dtype, [&](const Tensor& x) {
    return track("prod", reduced.apply(Reduction::Product, x), {x}, {x},
                 [reduced](const Backward& b, size_t) {
                   return reduced.aligned(b.grad()) * product_of_others(b.saved(0), reduced.keeping());
                 });
  });
}

Tensor var(const Tensor& x, const Along& along, double correction) {
  return to(wide_variance("var", x, along, correction), x.dtype());
}

Tensor stddev(const Tensor& x, const Along& along, double correction) {
  return to(safe_sqrt(wide_variance("std", x, along, correction)), x.dtype());
}

Tensor norm(const Tensor& given, double order, const Along& along) {
  require_floating("norm", given);
  const Tensor x = widened(given);
  const auto wide = [&] {
    if (order == 2) return safe_sqrt(sum(square(x), along));
    if (order == 1) return sum(abs(x), along);
    if (order == 0) return sum(abs(sign(x)), along);
    if (std::isinf(order)) return (order > 0 ? amax : amin)(abs(x), along);
    if (order < 0) return pow(sum(pow(abs(x), order), along), 1 / order);
    return safe_power(sum(safe_power(abs(x), order), along), 1 / order);
  };
  return to(wide(), given.dtype());
}

Tensor any(const Tensor& x, const Along& along) { return truth("any", Reduction::Max, x, along); }
Tensor all(const Tensor& x, const Along& along) { return truth("all", Reduction::Min, x, along); }
Tensor amax(const Tensor& x, const Along& along) { return extreme("max", Reduction::Max, x, along); }
Tensor amin(const Tensor& x, const Along& along) { return extreme("min", Reduction::Min, x, along); }
Tensor argmax(const Tensor& x, const Along& along) { return winner("argmax", Reduction::ArgMax, x, along); }
Tensor argmin(const Tensor& x, const Along& along) { return winner("argmin", Reduction::ArgMin, x, along); }
std::pair<Tensor, Tensor> max(const Tensor& x, int64_t axis, bool keep) {
  return extreme_with_winner("max", true, x, axis, keep);
}
std::pair<Tensor, Tensor> min(const Tensor& x, int64_t axis, bool keep) {
  return extreme_with_winner("min", false, x, axis, keep);
}

}  // namespace fl::ops
