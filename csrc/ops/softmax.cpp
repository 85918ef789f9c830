// Each of these subtracts the largest element first, so that no exponential overflows.
#include "autograd/precision.h"
#include "core/layout.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

// Under autocast, as in PyTorch, the result stays float32.
Tensor narrowed(const Tensor& result, const Tensor& given) {
  return !given.device().is_cpu() && autocast_state()[given.device().kind] ? result
                                                                           : to(result, given.dtype());
}

Along row_of(const char* op, const Tensor& x, int64_t axis) {
  require_floating(op, x);
  return {Axes{wrap_axis(op, axis, x.rank())}, true};
}

Tensor below_largest(const Tensor& x, const Along& row) { return x.size() == 0 ? x : x - amax(x, row); }

}  // namespace

Tensor logsumexp(const Tensor& given, const Along& along) {
  const Tensor x = widened(to(given, floating_type(given.dtype())));
  if (x.size() == 0) return to(log(sum(x, along)), floating_type(given.dtype()));
  const Tensor largest = amax(x.detach(), {along.axes, true}), shift = where(isinf(largest), 0, largest);
  const Tensor logarithm = log(sum(exp(x - shift), along));
  return to(logarithm + reshape(shift, logarithm.shape()), floating_type(given.dtype()));
}

Tensor softmax(const Tensor& given, int64_t axis) {
  const Along row = row_of("softmax", given, axis);
  const Tensor x = widened(given), weights = exp(below_largest(x.detach(), row));
  const auto rule = [row](const Backward& b, size_t) {
    const Tensor y = b.result();
    return y * (b.grad() - sum(b.grad() * y, row));
  };
  return narrowed(track("softmax", (weights / sum(weights, row)).value(), {x}, {}, rule, Saves::Result),
                  given);
}

Tensor log_softmax(const Tensor& given, int64_t axis) {
  const Along row = row_of("log_softmax", given, axis);
  const Tensor x = widened(given), shifted = below_largest(x.detach(), row);
  const auto rule = [row](const Backward& b, size_t) {
    return b.grad() - exp(b.result()) * sum(b.grad(), row);
  };
  return narrowed(
      track("log_softmax", (shifted - log(sum(exp(shifted), row))).value(), {x}, {}, rule, Saves::Result),
      given);
}

}  // namespace fl::ops
