// Products, embeddings, recurrence, batch norm, dropout and cross-entropy.
#include "bindings/api.h"
#include "ops/batch_norm.h"
#include "ops/cross_entropy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/layer_norm.h"
#include "ops/matmul.h"
#include "ops/random.h"
#include "ops/recurrent.h"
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
  api.function("_recurrent_layer", &recurrent_layer, "cell"_a, "input"_a, "weights"_a, "state"_a,
               "batch_sizes"_a, "reversed"_a);
  api.function("_embedding", &ops::embedding, "weight"_a, "input"_a, "padding_idx"_a);
  api.function("_one_hot", &ops::one_hot, "labels"_a, "classes"_a);
  api.function(
      "_layer_norm",
      [](const Tensor& x, int axes, const MaybeTensor& weight, const MaybeTensor& bias, double eps) {
        return ops::layer_norm(x, axes, or_null(weight), or_null(bias), eps);
      },
      "input"_a, "axes"_a, "weight"_a, "bias"_a, "eps"_a);
  api.function(
      "_group_norm",
      [](const Tensor& x, int64_t groups, const MaybeTensor& weight, const MaybeTensor& bias, double eps) {
        return ops::group_norm(x, groups, or_null(weight), or_null(bias), eps);
      },
      "input"_a, "num_groups"_a, "weight"_a, "bias"_a, "eps"_a);
  api.function(
      "batch_norm",
      [](const Tensor& x, const MaybeTensor& mean, const MaybeTensor& variance, const MaybeTensor& weight,
         const MaybeTensor& bias, bool training, double momentum, double eps, const MaybeTensor& batches) {
        return ops::batch_norm(x, {or_null(mean), or_null(variance), or_null(batches)}, or_null(weight),
                               or_null(bias), training, momentum, eps);
      },
      "input"_a, "running_mean"_a, "running_var"_a, "weight"_a = py::none(), "bias"_a = py::none(),
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5, "num_batches_tracked"_a = py::none());
  api.function("dropout", &ops::dropout, "input"_a, "p"_a = 0.5, "training"_a = true);
  api.function(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& labels, int64_t ignored, std::string_view reduction) {
        return ops::cross_entropy(logits, labels, ignored, loss_reduction(reduction));
      },
      "input"_a, "target"_a, "ignore_index"_a = -100, "reduction"_a = "mean");
}

}  // namespace fl::bindings
