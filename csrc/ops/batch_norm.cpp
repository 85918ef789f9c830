// y = (x - mean) * scale + bias, with scale = weight / sqrt(variance + eps), for each channel.
//
// The mean is subtracted first, never folded into the bias, which keeps y accurate when the mean dwarfs the
// spread. With n values to a channel and d = x - mean, the gradient is two sums and an affine map of (dy, d):
//   dx = scale * (dy - sum(dy) / n - d * sum(dy * d) / (n * (variance + eps)))
#include "ops/batch_norm.h"

#include "core/layout.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"
#include "ops/windows.h"

namespace fl::ops {
namespace {

Along all_but_channels(size_t rank) {
  Axes axes = row_major_order(rank);
  axes.erase_at(1);
  return {axes, true};
}

Tensor scale_of(const Tensor& inverse_spread, const Tensor& weight) {
  return weight ? inverse_spread * weight : inverse_spread;
}

Tensor normalize(const Tensor& x, const Tensor& center, const Tensor& scale, const Tensor& bias) {
  return bias ? mul_add(x - center, scale, bias) : (x - center) * scale;
}

// The gradients of x, the weight and the bias.
std::vector<Tensor> training_gradients(const Backward& b, double eps) {
  const Tensor &grad = b.grad(), x = b.saved(0);
  const Along along = all_but_channels(x.rank());
  // A second derivative also flows through the statistics.
  const Tensor center = grad_enabled() ? mean(x, along) : b.saved(2);
  const Tensor inverse_spread = grad_enabled() ? rsqrt(var(x, along, 0) + eps) : b.saved(3);
  const Tensor scale = scale_of(inverse_spread, b.saved(1)), deviation = x - center;
  const Tensor bias_grad = sum(grad, along), weight_grad = sum(grad * deviation, along) * inverse_spread;
  const Tensor share = scale * (-1.0 * x.shape()[1] / x.size());
  return {mul_add(grad, scale, mul_add(deviation, weight_grad * inverse_spread * share, bias_grad * share)),
          weight_grad, bias_grad};
}

void blend_into(const Tensor& running, const Tensor& batch, double momentum, double correction) {
  if (!running) return;
  const Tensor old = to(running, batch.dtype());
  update("batch_norm", running,
         mul_add(reshape(batch, running.shape()), momentum * correction, old * (1 - momentum)));
}

Tensor train(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
             const Tensor& bias, double momentum, double eps) {
  const int64_t count = x.size() / std::max<int64_t>(x.shape()[1], 1);
  if (count == 1)
    fail(ErrorKind::Value, "batch_norm: training needs more than one value per channel, got shape ",
         x.shape());
  if (count == 0) return normalize(x, x.detach(), weight ? weight : x.detach(), bias);

  Tensor center, inverse_spread, result;
  {
    const GradMode no_grad(false);
    const Along along = all_but_channels(x.rank());
    center = mean(x, along);
    const Tensor variance = var(x, along, 0);
    inverse_spread = rsqrt(variance + eps);
    result = normalize(x, center, scale_of(inverse_spread, weight), bias);
    blend_into(running_mean, center, momentum, 1);
    blend_into(running_var, variance, momentum, count / (count - 1.0));
  }
  return track("batch_norm", result.value(), {x, weight, bias}, {x, weight, center, inverse_spread},
               [eps](const Backward& b, size_t input) {
                 if (b.memo.empty()) b.memo = training_gradients(b, eps);
                 return b.memo[input];
               });
}

}  // namespace

Tensor batch_norm(const Tensor& given, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum, double eps) {
  require(given.rank() >= 2, "batch_norm: expected an input of shape (batch, channels, ...), got ",
          given.shape());
  require_floating("batch_norm", given);
  require_same_device("batch_norm", {given, running_mean, running_var, weight, bias});
  require(training || (running_mean && running_var),
          "batch_norm: evaluation needs running_mean and running_var");
  if (!(eps >= 0)) fail(ErrorKind::Value, "batch_norm: eps must not be negative, got ", eps);
  const Tensor x = to(given, arithmetic_type(given.dtype()));
  for (const Tensor* vector : {&running_mean, &running_var, &weight, &bias}) {
    if (!*vector) continue;
    require(vector->size() == x.shape()[1], "batch_norm: expected ", x.shape()[1],
            " elements in each statistic and parameter for an input of shape ", x.shape(), ", got ",
            vector->shape());
    require(arithmetic_type(vector->dtype()) == x.dtype(),
            "batch_norm: expected all tensors to have one dtype, got ", given.dtype(), " and ",
            vector->dtype());
  }

  const auto aligned = [&](const Tensor& vector) {
    return vector ? along_channels(to(vector, x.dtype()), x.rank()) : vector;
  };
  const Tensor result =
      training ? train(x, running_mean, running_var, aligned(weight), aligned(bias), momentum, eps)
               : normalize(x, aligned(running_mean),
                           scale_of(rsqrt(aligned(running_var) + eps), aligned(weight)), aligned(bias));
  return to(result, given.dtype());
}

}  // namespace fl::ops
