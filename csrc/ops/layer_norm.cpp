// Layer norm and group norm: y = d * r * weight + bias, with d = x - mean and r = 1 / sqrt(variance + eps)
// over each set of elements. With h = dy * weight, and means over the same sets:
//   dx = r * (h - mean(h) - d * r^2 * mean(h * d))
// A group's sums come from its channels', so that sweeps run along whole rows of channels in either layout.
#include "ops/layer_norm.h"

#include "core/layout.h"
#include "graph/routine_call.h"
#include "graph/routines/layer_norm.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/reduce.h"
#include "ops/shape.h"
#include "ops/windows.h"

namespace fl::ops {
namespace {

Along axes_between(size_t first, size_t end) {
  const Axes all = row_major_order(end);
  return {Axes(all.begin() + first, all.end()), true};
}

/// Which elements share their moments. It passes through `fused` as one number.
class Sets {
 public:
  static double of_groups(int64_t groups) { return groups; }
  static double of_last_axes(int axes) { return -axes; }

  Sets(double code, const Tensor& x)
      : groups_(std::max(code, 0.0)), rank_(x.rank()), first_(code > 0 ? 2 : rank_ + code) {}

  /// Whether a weight is shared along the last axes, and so can be applied after summing over them.
  bool has_planes() const { return groups_ && rank_ > 2; }
  Along last_axes() const { return axes_between(first_, rank_); }
  Tensor sum_planes(const Tensor& t) const { return has_planes() ? sum(t, last_axes()) : t; }
  Tensor aligned(const Tensor& parameter) const {
    return groups_ ? along_channels(parameter, rank_) : parameter;
  }

  /// The results broadcast against `t`.
  Tensor mean_of(const Tensor& t) const {
    if (groups_ <= 1) return mean(t, whole_set());
    const Tensor channels = has_planes() ? mean(t, last_axes()) : t;
    const Shape grouped{t.shape()[0], groups_, t.shape()[1] / groups_};
    return reshape(expand(mean(reshape(channels, grouped), {Axes{2}, true}), grouped), channels.shape());
  }
  Tensor variance_of(const Tensor& t, const Tensor& center) const {
    if (groups_ <= 1) return var(t, whole_set(), 0);
    if (!has_planes()) return mean_of(square(t - center));
    const Tensor within = var(t, last_axes(), 0);
    return groups_ == t.shape()[1] ? within : mean_of(within + square(mean(t, last_axes()) - center));
  }

  /// Adds up the terms of a parameter's gradient.
  Tensor total(const Tensor& terms) const {
    if (groups_) return flatten(sum(terms, {Axes{0}}));
    return first_ > 0 ? sum(terms, axes_between(0, first_)) : clone(terms);
  }

 private:
  Along whole_set() const { return groups_ ? axes_between(1, rank_) : last_axes(); }

  int64_t groups_;
  size_t rank_, first_;
};

Tensor set_mean(const Tensor& x, double code) { return Sets(code, x).mean_of(x); }

Tensor set_inverse_spread(const Tensor& x, const Tensor& center, double code, double eps) {
  return rsqrt(Sets(code, x).variance_of(x, center) + eps);
}

// t * r * weight + offset, with as few operations on t as can be.
Tensor rescaled(const Sets& sets, Tensor t, Tensor r, const Tensor& weight, const Tensor& offset) {
  if (weight && sets.has_planes()) {
    r = r * sets.aligned(weight);
  } else if (weight) {
    t = t * r;
    r = sets.aligned(weight);
  }
  return offset ? mul_add(t, r, offset) : t * r;
}

Tensor standardised(const Tensor& x, const Tensor& center, const Tensor& r, const Tensor& weight,
                    const Tensor& bias, double code) {
  const Sets sets(code, x);
  return rescaled(sets, x - center, r, weight, bias ? sets.aligned(bias) : bias);
}

Tensor plane_sums(const Tensor& grad, double code) { return Sets(code, grad).sum_planes(grad); }

Tensor deviation_sums(const Tensor& grad, const Tensor& x, const Tensor& center, double code) {
  return plane_sums(grad * (x - center), code);
}

Tensor set_bias_gradient(const Tensor& sums, double code) { return Sets(code, sums).total(sums); }

Tensor set_weight_gradient(const Tensor& deviations, const Tensor& r, double code) {
  return Sets(code, deviations).total(deviations * r);
}

// -mean(t * weight) over each set, from the sums of t over planes that have 1 / `share` elements.
Tensor negated_mean(const Tensor& sums, const Tensor& weight, double code, double share) {
  const Sets sets(code, sums);
  return sets.mean_of(weight ? sums * sets.aligned(weight) : sums) * -share;
}

Tensor set_input_gradient(const Tensor& grad, const Tensor& x, const Tensor& center, const Tensor& r,
                          const Tensor& weight, const Tensor& level, const Tensor& slope, double code) {
  return rescaled(Sets(code, x), grad, r, weight, mul_add(x - center, slope * r * square(r), level * r));
}

// Placeholders are for formulas and export, which know only the composed ops.
bool suits_routine(double code, const Tensor& x, std::initializer_list<Tensor> others) {
  const auto is_symbolic = [](const Tensor& t) { return t && t.value()->symbolic; };
  return code == Sets::of_last_axes(1) && x.device().is_cpu() && x.dtype() == DType::Float32 &&
         x.size() > 0 && x.shape().back() >= LayerNormAttributes::kLeastColumns &&
         x.shape().back() <= LayerNormAttributes::kMostColumns && !is_symbolic(x) &&
         std::ranges::none_of(others, is_symbolic);
}

Value parameter_or(double usual, const Tensor& parameter, const Tensor& x) {
  return (parameter ? parameter : full({x.shape().back()}, usual, x.dtype(), x.device())).value();
}

// The first result is like the first input, and two more have the given shape.
std::vector<Tensor> record_pass(bool backward, const Values& inputs, const Shape& shape,
                                const Arguments& arguments) {
  const Node& x = *inputs[0];
  const LayerNormAttributes attributes{x.size() / x.shape.back(), x.shape.back(), backward};
  const Values results = record_routine(Routine::LayerNorm, pack(attributes), inputs,
                                        {{x.dtype, x.shape}, {x.dtype, shape}, {x.dtype, shape}}, arguments);
  return {Tensor(results[0]), Tensor(results[1]), Tensor(results[2])};
}

// The result, the mean and r.
std::vector<Tensor> set_results(const Tensor& x, const Tensor& weight, const Tensor& bias, double code,
                                double eps) {
  if (suits_routine(code, x, {weight, bias})) {
    Shape kept = x.shape();
    kept.back() = 1;
    return record_pass(false, {x.value(), parameter_or(1, weight, x), parameter_or(0, bias, x)}, kept,
                       {{.real = eps}});
  }
  const GradMode no_grad(false);
  const Tensor center = fused<set_mean>(x, code), r = fused<set_inverse_spread>(x, center, code, eps);
  return {fused<standardised>(x, center, r, weight, bias, code), center, r};
}

// Those of x, the weight and the bias. In this order, the sums share their sweeps.
std::vector<Tensor> set_gradients(const Backward& b, double code, double eps) {
  const Tensor &grad = b.grad(), x = b.saved(0), weight = b.saved(1);
  // A second derivative also flows through the statistics.
  const Tensor center = grad_enabled() ? set_mean(x, code) : b.saved(2);
  const Tensor r = grad_enabled() ? set_inverse_spread(x, center, code, eps) : b.saved(3);
  if (!grad_enabled() && suits_routine(code, x, {weight, grad}))
    return record_pass(true, {x.value(), parameter_or(1, weight, x), center.value(), r.value(), grad.value()},
                       {x.shape().back()}, {});
  const Tensor sums = fused<plane_sums>(grad, code),
               deviations = fused<deviation_sums>(grad, x, center, code);
  const double share = 1.0 * sums.size() / std::max<int64_t>(x.size(), 1);
  const Tensor level = fused<negated_mean>(sums, weight, code, share);
  const Tensor slope = fused<negated_mean>(deviations, weight, code, share);
  const Tensor of_bias = fused<set_bias_gradient>(sums, code);
  const Tensor of_weight = fused<set_weight_gradient>(deviations, r, code);
  return {fused<set_input_gradient>(grad, x, center, r, weight, level, slope, code), of_weight, of_bias};
}

Tensor normalized_by_sets(const char* op, const Tensor& given, double code, const Tensor& given_weight,
                          const Tensor& given_bias, const Shape& parameter_shape, double eps) {
  require_floating(op, given);
  require_same_device(op, {given, given_weight, given_bias});
  const Tensor x = widened(given);
  const auto checked = [&](const Tensor& parameter) {
    if (parameter && parameter.shape() != parameter_shape)
      fail(ErrorKind::Value, op, ": expected parameters of shape ", parameter_shape,
           " for an input of shape ", x.shape(), ", but got ", parameter.shape());
    return parameter ? to(parameter, x.dtype()) : parameter;
  };
  const Tensor weight = checked(given_weight), bias = checked(given_bias);
  const std::vector<Tensor> results = set_results(x, weight, bias, code, eps);
  const auto rule = [code, eps](const Backward& b, size_t input) {
    if (b.memo.empty()) b.memo = set_gradients(b, code, eps);
    return b.memo[input];
  };
  return to(track(op, results[0].value(), {x, weight, bias}, {x, weight, results[1], results[2]}, rule),
            given.dtype());
}

}  // namespace

Tensor layer_norm(const Tensor& x, int axes, const Tensor& weight, const Tensor& bias, double eps) {
  require(axes >= 1 && axes <= int(x.rank()), "layer_norm: shape ", x.shape(), " does not have ", axes,
          " axes");
  const Shape normalized(x.shape().end() - axes, x.shape().end());
  return normalized_by_sets("layer_norm", x, Sets::of_last_axes(axes), weight, bias, normalized, eps);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double eps) {
  if (x.rank() < 2 || groups < 1 || x.shape()[1] % groups != 0)
    fail(ErrorKind::Value, "group_norm: the channels of ", x.shape(), " do not divide into ", groups,
         " groups");
  return normalized_by_sets("group_norm", x, Sets::of_groups(groups), weight, bias, {x.shape()[1]}, eps);
}

}  // namespace fl::ops
