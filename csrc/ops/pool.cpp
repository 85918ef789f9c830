#include "ops/pool.h"

#include "core/layout.h"
#include "ops/checked.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/index.h"
#include "ops/reduce.h"
#include "ops/shape.h"
#include "ops/windows.h"

namespace fl::ops {
namespace {

void set_adaptive_windows(const char* op, PoolGeometry& pool, const Shape& x, const Shape& output) {
  const int spatial = int(x.size()) - 2;
  const Shape sizes = per_axis(op, "output_size", output, spatial, -1);
  bool even = true;
  for (int i = 0; i < spatial; ++i) {
    const int64_t input = x[i + 2], size = sizes[i] < 0 ? input : sizes[i];
    const bool divides = size == 0 || input % size == 0;
    used_axes(pool.axes, spatial)[i] = {input, size, ceil_div(input, std::max<int64_t>(size, 1)) + !divides};
    even &= divides;
  }
  pool.adaptive = !even;
  for (WindowAxis& axis : pool.axes) axis.stride = even ? axis.kernel : 1;
}

void set_fixed_windows(const char* op, PoolGeometry& pool, const Shape& x, const PoolOptions& options) {
  const int spatial = int(x.size()) - 2;
  const Shape kernel = per_axis(op, "kernel_size", options.kernel, spatial, 1);
  const Shape stride = options.stride.empty() ? kernel : per_axis(op, "stride", options.stride, spatial, 1);
  const Shape padding = per_axis(op, "padding", options.padding, spatial, 0);
  const Shape dilation = per_axis(op, "dilation", options.dilation, spatial, 1);
  for (int i = 0; i < spatial; ++i) {
    require(2 * padding[i] <= kernel[i], op, ": padding ", padding, " must be at most half of kernel_size ",
            kernel);
    const int64_t input = x[i + 2], reach = dilation[i] * (kernel[i] - 1) + 1;
    const int64_t room = input + 2 * padding[i] - reach + (options.ceil_mode ? stride[i] - 1 : 0);
    require(room >= 0, op, ": kernel_size ", kernel, " is larger than the input of shape ", x,
            " with padding ", padding);
    int64_t output = room / stride[i] + 1;
    // No window starts in the padding at the back.
    if ((output - 1) * stride[i] >= input + padding[i]) --output;
    used_axes(pool.axes, spatial)[i] = {input, output, kernel[i], stride[i], padding[i], dilation[i]};
    for (int64_t o = 0; dilation[i] > input && o < output; ++o) {
      const Window window = pool_window(pool, kSpatialAxes - spatial + i, o);
      require(window.first < window.last, op, ": with dilation ", dilation,
              " a window misses the input of shape ", x);
    }
  }
}

PoolGeometry geometry_of(const char* op, const Shape& x, const PoolOptions& options) {
  require(options.divisor != 0, op, ": divisor_override must not be zero");
  PoolGeometry pool{x[0], x[1], false, options.divisor.value_or(0), options.count_padding};
  options.output ? set_adaptive_windows(op, pool, x, *options.output)
                 : set_fixed_windows(op, pool, x, options);
  return pool;
}

Shape pooled_shape(const PoolGeometry& pool, const Tensor& like, bool backward) {
  return image_shape(pool.batch, pool.channels, pool.axes, like.rank() - 2,
                     backward ? &WindowAxis::input : &WindowAxis::output);
}

Value record_pool(PoolPass pass, const PoolGeometry& pool, const Tensor& x, const Tensor& winners = {}) {
  Values inputs{x.value()};
  if (winners) inputs.push_back(winners.value());
  const Shape shape = pooled_shape(pool, x, pass == PoolPass::MaxGrad || pass == PoolPass::AverageGrad);
  return record({Op::Pool, pass, x.dtype(), shape, pack(pool)}, x.device(), std::move(inputs));
}

Tensor winners_of(const PoolGeometry& pool, const Tensor& x) {
  const double taps = double(pool.axes[0].kernel) * pool.axes[1].kernel * pool.axes[2].kernel;
  require(taps <= INT32_MAX, "max_pool: a window can have at most 2^31 elements, not ", taps);
  const DType dtype = taps <= 256 ? DType::UInt8 : DType::Int32;
  return Tensor(record({Op::PoolWinners, {}, dtype, pooled_shape(pool, x, false), pack(pool)}, x.device(),
                       {x.value()}));
}

// Integer division is slow, and floating point is exact here.
Tensor positions_of_taps(PoolGeometry pool, const Tensor& winners) {
  const int spatial = int(winners.rank()) - 2;
  const auto reach = [](const WindowAxis& axis) {
    return double(axis.input + 2 * axis.kernel * axis.dilation);
  };
  const bool is_small = reach(pool.axes[0]) * reach(pool.axes[1]) * reach(pool.axes[2]) < 0x1p24;
  const DType real = is_small ? DType::Float32 : DType::Float64;
  Tensor taps = to(winners, real), flat;
  int64_t pitch = 1;
  for (int i = spatial - 1; i >= 0; --i) {
    const WindowAxis& axis = used_axes(pool.axes, spatial)[i];
    const Tensor output = positions(axis.output, i + 2, winners.rank(), winners.device());
    const Tensor origin = pool.adaptive ? floor_divide(output * axis.input, std::max(axis.output, 1LL))
                                        : output * axis.stride - axis.padding;
    const Tensor outer = i > 0 ? floor((taps + 0.5) / axis.kernel) : Tensor();
    const Tensor tap = outer ? taps - outer * axis.kernel : taps;
    const Tensor offset = mul_add(tap, axis.dilation * pitch, to(origin * pitch, real));
    flat = flat ? flat + offset : offset;
    taps = outer;
    pitch *= axis.input;
  }
  return to(flat, DType::Int64);
}

// Turns each winner's tap into its position in the flattened image. It is the one composite that reads
// winners, so `winners_behind` can recognize it.
Tensor winner_positions(const PoolGeometry& pool, const Tensor& winners) {
  static char identity;
  const Attributes words = pack(pool);
  return record_fused(&identity, {&winners, 1}, std::vector<double>(words.begin(), words.end()),
                      [&](std::span<const Tensor> taps) { return positions_of_taps(pool, taps[0]); });
}

// The winners that `indices` are yet to be computed from, if they came from windows that tile images of this
// shape without overlap.
Tensor winners_behind(const Tensor& indices, const Shape& shape) {
  const Value positions = indices.value();
  if (!positions->opens_as(Op::Composite)) return {};
  const Value winners = positions->inputs[0];
  if (!winners->opens_as(Op::PoolWinners) || winners->inputs[0]->shape != shape) return {};
  const auto pool = winners->attributes_as<PoolGeometry>();
  const auto is_tiled = [](const WindowAxis& axis) {
    return axis.stride > (axis.kernel - 1) * axis.dilation;
  };
  return !pool.adaptive && std::ranges::all_of(pool.axes, is_tiled) ? Tensor(winners) : Tensor();
}

Tensor max_pool_grad(const PoolGeometry& pool, const Tensor& grad, const Tensor& winners) {
  return track("max_pool_backward", record_pool(PoolPass::MaxGrad, pool, grad, winners), {grad}, {winners},
               [pool](const Backward& b, size_t) {
                 const Tensor index = flatten(winner_positions(pool, b.saved(0)), 2);
                 return reshape(take(flatten(b.grad(), 2), 2, index, index.shape()), b.input(0).shape);
               });
}

// One window over the whole image is a reduction, which suits any layout and fuses with its neighbours.
bool is_global(const PoolOptions& options, const PoolGeometry& pool) {
  return options.output &&
         std::ranges::all_of(pool.axes, [](const WindowAxis& axis) { return axis.output == 1; });
}

Along spatial_axes(const Tensor& x) {
  const Axes all = row_major_order(x.rank());
  return {Axes(all.begin() + 2, all.end()), true};
}

// Averaging and its gradient are each other's transpose.
Tensor average(const PoolGeometry& pool, const Tensor& x, bool transposed) {
  return track(
      "avg_pool", record_pool(transposed ? PoolPass::AverageGrad : PoolPass::Average, pool, x), {x}, {},
      [pool, transposed](const Backward& b, size_t) { return average(pool, b.grad(), !transposed); });
}

}  // namespace

MaxPooled max_pool(const char* op, const Tensor& given, int spatial, const PoolOptions& options,
                   bool wants_indices) {
  const Tensor x = with_batch(op, given, spatial);
  const PoolGeometry pool = geometry_of(op, x.shape(), options);
  const Tensor winners = wants_indices || is_tracked({&x, 1}) ? winners_of(pool, x) : Tensor();
  if (!winners && x.size() > 0 && is_global(options, pool))
    return {like_given(to(amax(x, spatial_axes(x)), given.dtype()), given), Tensor()};
  const Tensor values =
      track("max_pool", record_pool(PoolPass::Max, pool, x), {x}, {winners},
            [pool](const Backward& b, size_t) { return max_pool_grad(pool, b.grad(), b.saved(0)); });
  return {like_given(to(values, given.dtype()), given),
          wants_indices ? like_given(winner_positions(pool, winners), given) : Tensor()};
}

Tensor max_unpool(const Tensor& given, const Tensor& indices, const Shape& size) {
  const char* op = "max_unpool";
  const int spatial = size.size();
  const Tensor x = with_batch(op, given, spatial);
  require(indices.shape() == given.shape(), op, ": indices of shape ", indices.shape(),
          " do not fit an input of shape ", given.shape());
  require_same_device(op, {given, indices});
  Shape shape{x.shape()[0], x.shape()[1]};
  for (int64_t extent : per_axis(op, "output_size", size, spatial, 1)) shape.push_back(extent);

  // That makes this the pooling's gradient, which is faster than a scatter and needs no int64 positions.
  if (const Tensor winners = winners_behind(indices, shape))
    return to(max_pool_grad(winners.value()->attributes_as<PoolGeometry>(), x, winners), given.dtype());
  const Tensor planes = flatten(full(shape, 0, x.dtype(), x.device()), 2);
  const Tensor places =
      checked_indices(op, indices, {CheckKind::Unpool, planes.shape()[2]}, x.device()).indices;
  const Tensor y = put(planes, 2, flatten(reshape(places, x.shape()), 2), flatten(x, 2), false);
  return like_given(to(reshape(y, shape), given.dtype()), given);
}

Tensor avg_pool(const char* op, const Tensor& given, int spatial, const PoolOptions& options) {
  const Tensor x = with_batch(op, given, spatial);
  const PoolGeometry pool = geometry_of(op, x.shape(), options);
  const Tensor result = is_global(options, pool) ? mean(x, spatial_axes(x)) : average(pool, x, false);
  return like_given(to(result, given.dtype()), given);
}

}  // namespace fl::ops
