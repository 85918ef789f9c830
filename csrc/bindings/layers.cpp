// Products, convolution, pooling, resizing, embeddings, recurrence, batch norm, dropout and cross-entropy.
#include "bindings/api.h"
#include "ops/batch_norm.h"
#include "ops/checked.h"
#include "ops/conv.h"
#include "ops/cross_entropy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/random.h"
#include "ops/recurrent.h"
#include "ops/resample.h"
#include "ops/shape.h"

namespace fl::bindings {
namespace {

void bind_products(Api& api) {
  const auto of_rank = [](const char* name, size_t rank, Tensor (*op)(const Tensor&, const Tensor&)) {
    return [=](const Tensor& a, const Tensor& b) {
      require(
          rank == 0 || (a.rank() == rank && b.rank() == rank && (rank < 3 || a.shape()[0] == b.shape()[0])),
          name, ": expected two ", rank, rank < 3 ? "-d tensors" : "-d tensors with one batch size",
          ", got shapes ", a.shape(), " and ", b.shape());
      return op(a, b);
    };
  };
  api.both("matmul", of_rank("matmul", 0, ops::matmul), "other"_a);
  api.both("dot", of_rank("dot", 1, ops::matmul), "other"_a);
  api.both("mm", of_rank("mm", 2, ops::matmul), "mat2"_a);
  api.both("bmm", of_rank("bmm", 3, ops::matmul), "mat2"_a);
  api.both("outer",
           of_rank("outer", 1, [](const Tensor& a, const Tensor& b) { return ops::unsqueeze(a, 1) * b; }),
           "vec2"_a);
  api.function(
      "linear",
      [](const Tensor& x, const Tensor& weight, const MaybeTensor& bias) {
        return ops::linear(x, weight, or_null(bias));
      },
      "input"_a, "weight"_a, "bias"_a = py::none());
}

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

// `state` is empty, [h] or [h, c]. Gives y and then the last state.
std::vector<Tensor> recurrent_layer(
    int cell, const Tensor& x,
    const std::tuple<Tensor, Tensor, MaybeTensor, MaybeTensor, MaybeTensor>& weights,
    std::vector<Tensor> state, const std::vector<int64_t>& batch_sizes, bool reversed) {
  require(cell >= 0 && cell <= int(Cell::Gru), "rnn: there is no cell ", cell);
  const auto& [input, hidden, input_bias, hidden_bias, projection] = weights;
  state.resize(2);
  const auto [y, h, c] = ops::recurrent_layer(
      Cell(cell), x, {input, hidden, or_null(input_bias), or_null(hidden_bias), or_null(projection)},
      state[0], state[1], batch_sizes, reversed);
  return c ? std::vector{y, h, c} : std::vector{y, h};
}

ops::LossReduction loss_reduction(std::string_view name) {
  if (name == "mean") return ops::LossReduction::Mean;
  if (name == "sum") return ops::LossReduction::Sum;
  if (name == "none") return ops::LossReduction::None;
  fail(ErrorKind::Value, "cross_entropy: reduction must be 'none', 'mean' or 'sum', got '", name, "'");
}

}  // namespace

void bind_layers(Api& api) {
  bind_products(api);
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
  api.function("_recurrent_layer", &recurrent_layer, "cell"_a, "input"_a, "weights"_a, "state"_a,
               "batch_sizes"_a, "reversed"_a);
  api.function("_embedding", &ops::embedding, "weight"_a, "input"_a, "padding_idx"_a);
  api.function("_one_hot", &ops::one_hot, "labels"_a, "classes"_a);
  api.function(
      "batch_norm",
      [](const Tensor& x, const MaybeTensor& mean, const MaybeTensor& variance, const MaybeTensor& weight,
         const MaybeTensor& bias, bool training, double momentum, double eps, const MaybeTensor& batches) {
        return ops::batch_norm(x, {or_null(mean), or_null(variance), or_null(batches)}, or_null(weight),
                               or_null(bias), training, momentum, eps);
      },
      "input"_a, "running_mean"_a, "running_var"_a, "weight"_a = py::none(), "bias"_a = py::none(),
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5, "num_batches_tracked"_a = py::none());
  api.function(
      "checked",
      [](const Tensor& valid, std::string_view what) {
        require(valid.dtype() == DType::Bool, "checked: expected a bool tensor, got ", valid.dtype());
        return ops::guarded(valid, valid, what == "variance" ? CheckKind::Variance : CheckKind::UnitInterval);
      },
      "valid"_a, "what"_a);
  api.function("dropout", &ops::dropout, "input"_a, "p"_a = 0.5, "training"_a = true);
  api.function(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& labels, int64_t ignored, std::string_view reduction) {
        return ops::cross_entropy(logits, labels, ignored, loss_reduction(reduction));
      },
      "input"_a, "target"_a, "ignore_index"_a = -100, "reduction"_a = "mean");
}

}  // namespace fl::bindings
