#include "cuda/steps/product.h"
#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

constexpr int kThreads = 256, kMostAcross = 16, kTapsAtOnce = 9;
constexpr int64_t kMostSharedBytes = 96 << 10, kMostBlocksAlongY = 65535;

/// The widest row of threads that wastes the fewest on the last channels.
int threads_across(int64_t vectors) {
  if (vectors <= kMostAcross) return vectors;
  int best = kMostAcross;
  for (int across = kMostAcross; across >= kMostAcross / 2; across -= 2)
    if (round_up(vectors, across) < round_up(vectors, best)) best = across;
  return best;
}

}  // namespace

bool launch_depthwise(const ConvStep& step, Commands& commands) {
  const ConvGeometry& g = step.geometry;
  if (g.groups == 1 || g.groups != g.in_channels || g.groups != g.out_channels) return false;
  const Product product = product_of(step, commands.plan);
  const int vector = vector_width(step.dtype, commands.plan, {step.x, step.y}, {g.groups, 4});
  const int across = threads_across(g.groups / vector), down = kThreads / across;
  const int64_t taps = volume(g.axes, &WindowAxis::kernel), sum_bytes = size_of(arithmetic_type(step.dtype));
  const int64_t columns = ceil_div(g.groups, across * vector), phases = product.batch / g.groups;
  const int64_t filter_bytes = taps * across * vector * sum_bytes;
  if (filter_bytes > kMostSharedBytes || std::max(columns, phases) > kMostBlocksAlongY) return false;

  const bool sums_pixels = step.pass == ConvPass::WeightGrad;
  const int64_t wanted_blocks = 4 * commands.device.multiprocessors;
  const int pixels = !sums_pixels && product.m / (4 * down) * columns * phases >= wanted_blocks ? 4 : 1;
  const int taps_at_once = ceil_div(taps, ceil_div(taps, kTapsAtOnce));
  const ProductKernel kernel = kernel_of(step);
  const Kernel depthwise{
      "cuda/kernels/depthwise.cuh", text("depthwise_", name_of(step.pass), "<Config>"), kThreads,
      config_of(step.dtype, kernel,
                text("static constexpr unsigned threads = ", kThreads, ", vector = ", vector,
                     ", across = ", across, ", pixels = ", pixels, ", taps = ", taps_at_once, ';')),
      2};
  if (!sums_pixels) {
    commands.launch(depthwise,
                    {ceil_div(product.m, pixels * down), columns, phases, static_cast<int>(filter_bytes)},
                    operands_of(kernel, slot(kernel.out)));
    return true;
  }
  const int64_t layers = ceil_div(taps, taps_at_once);
  const int splits =
      std::clamp<int64_t>(wanted_blocks / (columns * layers), 1, ceil_div(product.k, 4 * down));
  const Operand partials = commands.workspace(splits * kernel.out_count * sum_bytes);
  commands.launch(depthwise,
                  {splits, columns, layers, static_cast<int>(taps_at_once * kThreads * vector * sum_bytes)},
                  operands_of(kernel, partials));
  launch_sum(step.dtype, kernel, partials, splits, commands);
  return true;
}

}  // namespace fl::cuda
