#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

constexpr int kThreads = 256;

/// How many lanes share the taps of one window: more than one when the windows are too few to fill the
/// device.
int lanes_per_window(int64_t windows, int64_t taps, const DeviceInfo& device) {
  int lanes = 1;
  while (lanes < 32 && 8 * lanes <= taps && windows * lanes < device.multiprocessors * 1024) lanes *= 2;
  return lanes;
}

}  // namespace

void lower(const PoolStep& step, Commands& commands) {
  const PoolGeometry& g = step.geometry;
  const bool forward = step.pass == PoolPass::Max || step.pass == PoolPass::Average;
  const bool maximum = step.pass == PoolPass::Max || step.pass == PoolPass::MaxGrad;
  const DType winner = maximum && step.winners != kNoSlot ? step.winner_dtype : DType::Int32;
  const int vector = vector_width(
      step.dtype, commands.plan, {step.x, step.y},
      {g.channels,
       step.winners == kNoSlot ? 0 : commands.plan.slots[step.winners].alignment / size_of(winner)});
  const int64_t inputs = g.batch * g.channels * volume(g.axes, &WindowAxis::input);
  const int64_t outputs = g.batch * g.channels * volume(g.axes, &WindowAxis::output);
  const int64_t count = (forward ? outputs : inputs) / vector;
  const int lanes =
      forward ? lanes_per_window(count, volume(g.axes, &WindowAxis::kernel), commands.device) : 1;
  const std::string config =
      text("struct Config { using T = ", type_name(step.dtype), "; using Winner = ", type_name(winner),
           "; using Index = ", index_type(std::max({inputs, outputs, padded_volume(g.axes)})),
           "; static constexpr int vector = ", vector, ", lanes = ", lanes,
           "; static constexpr PoolGeometry geometry = {0,", g.channels, ',', g.adaptive, ',',
           g.divisor_override, ',', g.count_padding, ',', initialiser(g.axes), "}; };");
  commands.launch({"cuda/kernels/pool.cuh", instance(forward ? "pool" : "pool_grad", "Config", maximum),
                   kThreads, config},
                  {ceil_div(count * lanes, kThreads)},
                  {slot(step.x), slot(step.y), slot(step.winners), integer(count)});
}

}  // namespace fl::cuda
