// Convolution, pooling and resizing.
#include "bindings/api.h"
#include "ops/conv.h"
#include "ops/pool.h"
#include "ops/resample.h"

namespace fl::bindings {
namespace {

void set_padding(ops::ConvOptions& options, py::handle padding) {
  if (!PyUnicode_Check(padding.ptr())) {
    options.padding = expect<Shape>(padding, "padding", "sizes, 'same' or 'valid'");
    return;
  }
  const auto mode = padding.cast<std::string_view>();
  require(mode == "same" || mode == "valid", "padding: expected sizes, 'same' or 'valid', got '", mode, "'");
  options.same_padding = mode == "same";
}

void bind_convolutions(Api& api, int spatial) {
  api.function(
      text("conv", spatial, 'd').c_str(),
      [spatial](const Tensor& x, const Tensor& weight, const MaybeTensor& bias, const Shape& stride,
                py::handle padding, const Shape& dilation, int64_t groups) {
        ops::ConvOptions options{.stride = stride, .dilation = dilation, .groups = groups};
        set_padding(options, padding);
        return ops::conv(x, weight, or_null(bias), spatial, options);
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1);
  api.function(
      text("conv_transpose", spatial, 'd').c_str(),
      [spatial](const Tensor& x, const Tensor& weight, const MaybeTensor& bias, const Shape& stride,
                const Shape& padding, const Shape& output_padding, int64_t groups, const Shape& dilation) {
        return ops::conv_transpose(x, weight, or_null(bias), spatial,
                                   {stride, padding, dilation, groups, false, output_padding});
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "dilation"_a = 1);
}

ops::PoolOptions adapting_to(const std::string& op, py::handle output_size) {
  const auto size_of = [&](py::handle size) {
    if (size.is_none()) return int64_t{-1};
    const Shape given = expect<Shape>(size, op.c_str(), "an output size");
    require(given.size() == 1 && given[0] >= 0, op, ": an output size must be a count, got ", given);
    return given[0];
  };
  Shape sizes;
  if (!PySequence_Check(output_size.ptr())) return {.output = Shape{size_of(output_size)}};
  for (py::handle size : output_size) sizes.push_back(size_of(size));
  return {.output = sizes};
}

py::object max_pool(const std::string& op, const Tensor& x, int spatial, const ops::PoolOptions& options,
                    bool wants_indices) {
  const auto [values, indices] = ops::max_pool(op.c_str(), x, spatial, options, wants_indices);
  return wants_indices ? py::object(py::make_tuple(values, indices)) : to_python(values);
}

void bind_pooling(Api& api, int spatial) {
  using Stride = std::optional<Shape>;
  const auto stride = "stride"_a = py::none(), padding = "padding"_a = 0, ceil_mode = "ceil_mode"_a = false,
             return_indices = "return_indices"_a = false;
  std::string op = text("max_pool", spatial, 'd');
  api.function(
      op.c_str(),
      [=](const Tensor& x, const Shape& kernel, const Stride& stride, const Shape& padding,
          const Shape& dilation, bool ceil_mode, bool wants_indices) {
        return max_pool(op, x, spatial, {kernel, stride.value_or(Shape()), padding, dilation, ceil_mode},
                        wants_indices);
      },
      "input"_a, "kernel_size"_a, stride, padding, "dilation"_a = 1, ceil_mode, return_indices);
  op = text("avg_pool", spatial, 'd');
  api.function(
      op.c_str(),
      [=](const Tensor& x, const Shape& kernel, const Stride& stride, const Shape& padding, bool ceil_mode,
          bool count_padding, std::optional<int64_t> divisor) {
        return ops::avg_pool(
            op.c_str(), x, spatial,
            {kernel, stride.value_or(Shape()), padding, {1}, ceil_mode, count_padding, divisor});
      },
      "input"_a, "kernel_size"_a, stride, padding, ceil_mode, "count_include_pad"_a = true,
      "divisor_override"_a = py::none());
  op = text("adaptive_max_pool", spatial, 'd');
  api.function(
      op.c_str(),
      [=](const Tensor& x, py::handle size, bool wants_indices) {
        return max_pool(op, x, spatial, adapting_to(op, size), wants_indices);
      },
      "input"_a, "output_size"_a, return_indices);
  op = text("adaptive_avg_pool", spatial, 'd');
  api.function(
      op.c_str(),
      [=](const Tensor& x, py::handle size) {
        return ops::avg_pool(op.c_str(), x, spatial, adapting_to(op, size));
      },
      "input"_a, "output_size"_a);
}

}  // namespace

void bind_windows(Api& api) {
  for (int spatial : {1, 2, 3}) {
    bind_convolutions(api, spatial);
    bind_pooling(api, spatial);
  }
  api.function("_max_unpool", &ops::max_unpool, "input"_a, "indices"_a, "size"_a);
  api.function(
      "_resample",
      [](const Tensor& x, int filter, const Shape& size, const std::vector<double>& spacing,
         bool align_corners, bool antialias) {
        require(filter >= 0 && filter <= int(ops::Filter::Cubic), "interpolate: there is no filter ", filter);
        return ops::resample(x, {ops::Filter(filter), size, spacing, align_corners, antialias});
      },
      "input"_a, "filter"_a, "size"_a, "spacing"_a, "align_corners"_a, "antialias"_a);
  api.function("_select_pixels", &ops::select_pixels, "input"_a, "sources"_a);
}

}  // namespace fl::bindings
