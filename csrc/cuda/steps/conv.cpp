#include "cuda/steps/libraries.h"
#include "cuda/steps/product.h"
#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

/// cuDNN is ahead only on tensor cores, and only where wide layers give it enough work.
bool suits_cudnn(const ConvStep& step, const Product& product) {
  const ConvGeometry& g = step.geometry;
  if (!product.tensor_cores() || std::min(g.in_channels, g.out_channels) < 64 * g.groups) return false;
  if (step.dtype == DType::BFloat16) return product.multiply_adds() >= 1 << 30;
  return step.pass != ConvPass::WeightGrad &&
         product.multiply_adds() >= (step.pass == ConvPass::Forward ? 1 << 29 : 1 << 30);
}

/// A lone window may have any stride. One as long as the window gives each phase of the input gradient a
/// single tap, where a short one would multiply mostly padding.
ConvGeometry simplified(ConvGeometry geometry) {
  for (WindowAxis& a : geometry.axes)
    if (a.output == 1) a.stride = (a.kernel - 1) * a.dilation + 1;
  return geometry;
}

}  // namespace

Product product_of(const ConvStep& step, const Plan& plan) {
  const ConvGeometry g = simplified(step.geometry);
  const int64_t in = g.in_channels / g.groups, out = g.out_channels / g.groups;
  const int64_t pixels = g.batch * volume(g.axes, &WindowAxis::output);
  const int64_t window = in * volume(g.axes, &WindowAxis::kernel);
  const auto vector = [&](SlotId id, int64_t length) {
    return vector_width(step.dtype, plan, {id}, {length});
  };
  const auto out_vector = [&](SlotId id, int64_t length) { return std::min(4, vector(id, length)); };
  const WindowShape input{in, std::to_array(g.axes), true};

  if (step.pass == ConvPass::Forward) {
    return {step.dtype,
            step.allow_tf32,
            g.groups,
            pixels,
            out,
            window,
            {{true, vector(step.x, in)}, input},
            {{true, vector(step.w, window)}},
            out_vector(step.y, out)};
  }
  if (step.pass == ConvPass::WeightGrad) {
    return {step.dtype,
            step.allow_tf32,
            g.groups,
            out,
            window,
            pixels,
            {{false, vector(step.y, out)}},
            {{false, vector(step.x, in)}, input},
            out_vector(step.w, window)};
  }
  WindowShape gradient{out, {}, std::ranges::all_of(g.axes, phases_are_alike)};
  std::ranges::transform(g.axes, gradient.axes.begin(), phase_windows);
  return {step.dtype,
          step.allow_tf32,
          g.groups * phase_count(g.axes[0]) * phase_count(g.axes[1]) * phase_count(g.axes[2]),
          g.batch * volume(gradient.axes, &WindowAxis::output),
          in,
          out * volume(gradient.axes, &WindowAxis::kernel),
          {{true, vector(step.y, out)}, gradient},
          {{false, vector(step.w, in)}},
          out_vector(step.x, in)};
}

ProductKernel kernel_of(const ConvStep& step) {
  const ConvGeometry g = simplified(step.geometry);
  const int64_t x_count = g.batch * volume(g.axes, &WindowAxis::input) * g.in_channels;
  const int64_t y_count = g.batch * volume(g.axes, &WindowAxis::output) * g.out_channels;
  const int64_t w_count = g.out_channels * volume(g.axes, &WindowAxis::kernel) * (g.in_channels / g.groups);
  const auto kernel = [&](SlotId a, SlotId b, SlotId out, int64_t count, int64_t columns) {
    return ProductKernel{"cuda/kernels/conv.cuh",
                         text("conv_", name_of(step.pass), "<Config>"),
                         text("static constexpr ConvGeometry geometry = {0,", g.in_channels, ',',
                              g.out_channels, ',', g.groups, ',', initialiser(g.axes), "};"),
                         std::max<int64_t>({x_count, y_count, w_count, g.batch * padded_volume(g.axes)}),
                         {slot(a), slot(b), integer(g.batch)},
                         out,
                         count,
                         columns,
                         step.epilogue};
  };
  if (step.pass == ConvPass::Forward) return kernel(step.x, step.w, step.y, y_count, g.out_channels);
  if (step.pass == ConvPass::InputGrad) return kernel(step.y, step.w, step.x, x_count, g.in_channels);
  return kernel(step.y, step.x, step.w, w_count, w_count);
}

void lower(const ConvStep& step, Commands& commands) {
  if (launch_depthwise(step, commands)) return;
  const Product product = product_of(step, commands.plan);
  if (commands.device.use_libraries && suits_cudnn(step, product) && call_library(step, commands)) return;
  launch_product(product, best_schedule(product, commands.device), kernel_of(step), commands);
}

}  // namespace fl::cuda
