#include "ops/conv.h"

#include "autograd/precision.h"
#include "core/layout.h"
#include "graph/evaluate.h"
#include "ops/elementwise.h"
#include "ops/windows.h"
#include "ops/work.h"

namespace fl::ops {
namespace {

Shape result_shape(ConvPass pass, const ConvGeometry& conv, int spatial) {
  switch (pass) {
    case ConvPass::Forward:
      return image_shape(conv.batch, conv.out_channels, conv.axes, spatial, &WindowAxis::output);
    case ConvPass::InputGrad:
      return image_shape(conv.batch, conv.in_channels, conv.axes, spatial, &WindowAxis::input);
    case ConvPass::WeightGrad:
      return image_shape(conv.out_channels, conv.in_channels / conv.groups, conv.axes, spatial,
                         &WindowAxis::kernel);
  }
  __builtin_unreachable();
}

double multiply_adds_of(const ConvGeometry& conv) {
  double count = double(conv.batch) * conv.out_channels * (conv.in_channels / conv.groups);
  for (const WindowAxis& axis : conv.axes) count *= double(axis.output) * axis.kernel;
  return count;
}

// The three passes are the partial derivatives of one trilinear form in (x, w, y), so each one's gradients
// are the other two.
Tensor conv_pass(ConvPass pass, const Tensor& first, const Tensor& second, const ConvAttributes& attributes) {
  const Shape shape = result_shape(pass, attributes.geometry, first.rank() - 2);
  recorded_multiply_adds += multiply_adds_of(attributes.geometry);
  // A filter stays in the layout that kernels take. Converting it within a step would keep both copies alive.
  if (pass != ConvPass::WeightGrad) store_in_order(second.value(), channels_last_order(second.rank()));
  Value result = record({Op::Conv, pass, first.dtype(), shape, pack(attributes)}, first.device(),
                        {first.value(), second.value()});
  return track("convolution", std::move(result), {first, second},
               {if_needed(first, second), if_needed(second, first)},
               [pass, attributes](const Backward& b, size_t input) {
                 using enum ConvPass;
                 const Tensor &grad = b.grad(), other = b.saved(input);
                 if (pass == WeightGrad)
                   return conv_pass(input == 0 ? InputGrad : Forward, other, grad, attributes);
                 if (input == 0)
                   return conv_pass(pass == Forward ? InputGrad : Forward, grad, other, attributes);
                 return pass == Forward ? conv_pass(WeightGrad, other, grad, attributes)
                                        : conv_pass(WeightGrad, grad, other, attributes);
               });
}

// The geometry is always that of the plain convolution, whose input is a transposed one's output.
ConvGeometry geometry_of(const char* op, const Shape& x, const Shape& weight, const ConvOptions& options,
                         bool transposed) {
  const int spatial = int(x.size()) - 2;
  const int64_t groups = options.groups;
  require(weight.size() == x.size() && element_count(weight) > 0, op, ": expected a non-empty ", x.size(),
          "-d weight, got shape ", weight);
  require(groups > 0 && weight[0] % groups == 0, op, ": a weight of shape ", weight, " cannot be split into ",
          groups, " groups");
  ConvGeometry conv{x[0], weight[1] * groups, weight[0], groups};
  const int64_t channels = transposed ? conv.out_channels : conv.in_channels;
  require(x[1] == channels, op, ": a weight of shape ", weight, " with groups=", groups, " expects ",
          channels, " channels, but the input of shape ", x, " has ", x[1]);

  const Shape stride = per_axis(op, "stride", options.stride, spatial, 1),
              padding = per_axis(op, "padding", options.padding, spatial, 0);
  const Shape dilation = per_axis(op, "dilation", options.dilation, spatial, 1);
  const Shape extra = per_axis(op, "output_padding", options.output_padding, spatial, 0);
  for (int i = 0; i < spatial; ++i) {
    WindowAxis& axis = used_axes(conv.axes, spatial)[i];
    const int64_t size = x[i + 2], reach = dilation[i] * (weight[i + 2] - 1) + 1;
    axis = {size, size, weight[i + 2], stride[i], padding[i], dilation[i]};
    if (transposed) {
      require(extra[i] < std::max(stride[i], dilation[i]), op, ": output_padding ", extra,
              " must be smaller than the stride or the dilation");
      axis.input = (size - 1) * stride[i] - 2 * padding[i] + reach + extra[i];
      require(axis.input > 0, op, ": padding ", padding,
              " leaves nothing of the output for an input of shape ", x);
    } else if (options.same_padding) {
      require(stride[i] == 1, op, ": padding='same' needs a stride of 1, got ", stride);
      axis.padding = (reach - 1) / 2;
    } else {
      require(size + 2 * padding[i] >= reach, op, ": a weight of shape ", weight, " with dilation ", dilation,
              " is larger than the input of shape ", x, " with padding ", padding);
      axis.output = (size + 2 * padding[i] - reach) / stride[i] + 1;
    }
  }
  return conv;
}

Tensor convolve(const char* op, const Tensor& given_x, const Tensor& given_weight, const Tensor& given_bias,
                int spatial, const ConvOptions& options, bool transposed) {
  const Tensor x = autocast(given_x), weight = autocast(given_weight), bias = autocast(given_bias);
  require_same_device(op, {x, weight, bias});
  require_same_dtype(op, {x, weight, bias});
  const Tensor batch = with_batch(op, x, spatial);
  const ConvAttributes attributes{geometry_of(op, batch.shape(), weight.shape(), options, transposed),
                                  tf32().conv, !grad_enabled() || !weight.requires_grad()};
  Tensor result = conv_pass(transposed ? ConvPass::InputGrad : ConvPass::Forward, batch,
                            in_kernel_type(weight), attributes);
  if (bias) {
    require(bias.shape() == Shape{result.shape()[1]}, op, ": expected a bias of ", result.shape()[1],
            " elements, got shape ", bias.shape());
    result = result + along_channels(in_kernel_type(bias), result.rank());
  }
  return like_given(to(result, x.dtype()), x);
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, int spatial,
            const ConvOptions& options) {
  constexpr const char* kNames[] = {"conv1d", "conv2d", "conv3d"};
  return convolve(kNames[spatial - 1], x, weight, bias, spatial, options, false);
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias, int spatial,
                      const ConvOptions& options) {
  constexpr const char* kNames[] = {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};
  return convolve(kNames[spatial - 1], x, weight, bias, spatial, options, true);
}

}  // namespace fl::ops
