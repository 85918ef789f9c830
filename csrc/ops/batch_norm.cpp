// y = (x - mean) * scale + bias, with scale = weight / sqrt(variance + eps), for each channel.
//
// The mean is subtracted first, never folded into the bias, which keeps y accurate when the mean dwarfs the
// spread. With n values to a channel and d = x - mean, the gradient is two sums and an affine map of (dy, d):
//   dx = scale * (dy - sum(dy) / n - d * sum(dy * d) / (n * (variance + eps)))
// The arithmetic is float32 at least. Statistics have x's rank; parameters and sums are vectors.
#include "ops/batch_norm.h"

#include "core/layout.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/reduce.h"
#include "ops/shape.h"
#include "ops/windows.h"

namespace fl::ops {
namespace {

Along all_but_channels(const Tensor& x, bool keep) {
  Axes axes = row_major_order(x.rank());
  axes.erase_at(1);
  return {axes, keep};
}

Tensor aligned(const Tensor& vector, const Tensor& like) {
  return widened(along_channels(vector, like.rank()));
}

Tensor channel_mean(const Tensor& x) { return mean(widened(x), all_but_channels(x, true)); }
Tensor channel_variance(const Tensor& x) { return var(widened(x), all_but_channels(x, true), 0); }
Tensor channel_sum(const Tensor& x) { return sum(widened(x), all_but_channels(x, false)); }
Tensor inverse_spread_of(const Tensor& variance, double eps) { return rsqrt(variance + eps); }

Tensor scale_of(const Tensor& inverse_spread, const Tensor& weight) {
  return weight ? inverse_spread * aligned(weight, inverse_spread) : inverse_spread;
}

Tensor normalized(const Tensor& x, const Tensor& center, const Tensor& inverse_spread, const Tensor& weight,
                  const Tensor& bias) {
  const Tensor deviation = widened(x) - center, scale = scale_of(inverse_spread, weight);
  return to(bias ? mul_add(deviation, scale, aligned(bias, x)) : deviation * scale, x.dtype());
}

Tensor normalized_by_running(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                             const Tensor& weight, const Tensor& bias, double eps) {
  return normalized(x, aligned(running_mean, x), inverse_spread_of(aligned(running_var, x), eps), weight,
                    bias);
}

Tensor blended(const Tensor& running, const Tensor& batch, double momentum, double correction) {
  return mul_add(reshape(batch, running.shape()), momentum * correction, widened(running) * (1 - momentum));
}

Tensor deviation_sum(const Tensor& grad, const Tensor& x, const Tensor& center) {
  return channel_sum(widened(grad) * (widened(x) - center));
}

Tensor weight_gradient(const Tensor& deviation_total, const Tensor& inverse_spread) {
  return flatten(aligned(deviation_total, inverse_spread) * inverse_spread);
}

Tensor input_gradient(const Tensor& grad, const Tensor& x, const Tensor& center, const Tensor& inverse_spread,
                      const Tensor& weight, const Tensor& total, const Tensor& deviation_total) {
  const Tensor scale = scale_of(inverse_spread, weight);
  const double share = -1.0 * x.shape()[1] / x.size();
  const Tensor slope = aligned(deviation_total, x) * share * square(inverse_spread) * scale;
  return to(
      mul_add(widened(grad), scale, mul_add(widened(x) - center, slope, aligned(total, x) * share * scale)),
      x.dtype());
}

// The gradients of x, the weight and the bias.
std::vector<Tensor> training_gradients(const Backward& b, double eps) {
  const Tensor &grad = b.grad(), x = b.saved(0);
  // A second derivative also flows through the statistics.
  const Tensor center = grad_enabled() ? channel_mean(x) : b.saved(2);
  const Tensor inverse_spread = grad_enabled() ? inverse_spread_of(channel_variance(x), eps) : b.saved(3);
  const Tensor total = fused<channel_sum>(grad), deviation_total = fused<deviation_sum>(grad, x, center);
  return {fused<input_gradient>(grad, x, center, inverse_spread, b.saved(1), total, deviation_total),
          fused<weight_gradient>(deviation_total, inverse_spread), total};
}

Tensor incremented(const Tensor& count) { return count + 1; }

void update_statistic(const Tensor& statistic, Tensor value) {
  mark_provisional(value.value());
  update("batch_norm", statistic, std::move(value));
}

Tensor normalized_by_batch(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                           const Tensor& bias, double momentum, double eps) {
  const int64_t count = x.size() / std::max<int64_t>(x.shape()[1], 1);
  if (count == 1)
    fail(ErrorKind::Value, "batch_norm: training needs more than one value per channel, got shape ",
         x.shape());
  if (count == 0) return normalized(x, x.detach(), x.detach(), weight, bias);

  Tensor center, inverse_spread, result;
  {
    const GradMode no_grad(false);
    center = fused<channel_mean>(x);
    const Tensor variance = fused<channel_variance>(x);
    inverse_spread = fused<inverse_spread_of>(variance, eps);
    result = fused<normalized>(x, center, inverse_spread, weight, bias);
    if (running.mean) update_statistic(running.mean, fused<blended>(running.mean, center, momentum, 1.0));
    if (running.variance)
      update_statistic(running.variance,
                       fused<blended>(running.variance, variance, momentum, count / (count - 1.0)));
    if (running.batches) update_statistic(running.batches, fused<incremented>(running.batches));
  }
  return track("batch_norm", result.value(), {x, weight, bias}, {x, weight, center, inverse_spread},
               [eps](const Backward& b, size_t input) {
                 if (b.memo.empty()) b.memo = training_gradients(b, eps);
                 return b.memo[input];
               });
}

}  // namespace

Tensor batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight, const Tensor& bias,
                  bool training, double momentum, double eps) {
  require(x.rank() >= 2, "batch_norm: expected an input of shape (batch, channels, ...), got ", x.shape());
  require_floating("batch_norm", x);
  require_same_device("batch_norm", {x, running.mean, running.variance, weight, bias});
  require(training || (running.mean && running.variance),
          "batch_norm: evaluation needs running_mean and running_var");
  if (!(eps >= 0)) fail(ErrorKind::Value, "batch_norm: eps must not be negative, got ", eps);
  for (const Tensor* vector : {&running.mean, &running.variance, &weight, &bias}) {
    if (!*vector) continue;
    require(vector->rank() == 1 && vector->size() == x.shape()[1], "batch_norm: expected ", x.shape()[1],
            " elements in each statistic and parameter for an input of shape ", x.shape(), ", got ",
            vector->shape());
    require(arithmetic_type(vector->dtype()) == arithmetic_type(x.dtype()),
            "batch_norm: expected all tensors to have one dtype, got ", x.dtype(), " and ", vector->dtype());
  }
  return training ? normalized_by_batch(x, running, weight, bias, momentum, eps)
                  : fused<normalized_by_running>(x, running.mean, running.variance, weight, bias, eps);
}

}  // namespace fl::ops
