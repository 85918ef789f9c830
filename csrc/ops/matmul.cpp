#include "ops/matmul.h"

#include "autograd/precision.h"
#include "core/layout.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"
#include "ops/work.h"

namespace fl::ops {
namespace {

// op(a) op(b), where op may transpose. Transposing here, not with views, gives each gradient its operand's
// layout.
Tensor product(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b) {
  const size_t rank = a.rank();
  Shape shape{a.shape()[rank - 2 + transpose_a], b.shape()[rank - 1 - transpose_b]};
  if (rank == 3) shape.insert_at(0, a.shape()[0] == 1 ? b.shape()[0] : a.shape()[0]);
  recorded_multiply_adds += double(element_count(shape)) * a.shape()[rank - 1 - transpose_a];
  const MatmulAttributes attributes{transpose_a, transpose_b, tf32().matmul};
  Value result =
      record({Op::Matmul, {}, a.dtype(), shape, pack(attributes)}, a.device(), {a.value(), b.value()});
  return track("matmul", std::move(result), {a, b}, {if_needed(a, b), if_needed(b, a)},
               [=](const Backward& back, size_t input) {
                 const Tensor &grad = back.grad(), other = back.saved(input);
                 if (input == 0)
                   return transpose_a ? product(other, grad, transpose_b, true)
                                      : product(grad, other, false, !transpose_b);
                 return transpose_b ? product(grad, other, true, transpose_a)
                                    : product(other, grad, !transpose_a, false);
               });
}

Shape leading(const Tensor& x, size_t dropped) { return Shape(x.shape().begin(), x.shape().end() - dropped); }

Tensor as_rows(const Tensor& x) {
  return x.rank() == 2 ? x : reshape(x, {element_count(leading(x, 1)), x.shape().back()});
}

Tensor from_rows(const Tensor& rows, const Tensor& x) {
  Shape shape = leading(x, 1);
  shape.push_back(rows.shape()[1]);
  return x.rank() == 2 ? rows : reshape(rows, shape);
}

// Both have at least two dimensions.
Tensor batched(const Tensor& a, const Tensor& b) {
  const Shape batch = broadcast_shapes("matmul", leading(a, 2), leading(b, 2));
  if (!is_floating(a.dtype())) return sum(unsqueeze(a, -1) * unsqueeze(b, -3), {Axes{-2}}, a.dtype());
  if (b.rank() == 2) return from_rows(product(as_rows(a), b, false, false), a);

  const auto with_matrix = [](Shape shape, int64_t rows, int64_t columns) {
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const auto as_batch = [&](const Tensor& x) {
    const int64_t rows = x.shape()[x.rank() - 2], columns = x.shape().back();
    if (element_count(leading(x, 2)) == 1) return reshape(x, {1, rows, columns});
    return reshape(expand(x, with_matrix(batch, rows, columns)), {element_count(batch), rows, columns});
  };
  const Tensor result = product(as_batch(a), as_batch(b), false, false);
  return reshape(result, with_matrix(batch, result.shape()[1], result.shape()[2]));
}

}  // namespace

Tensor matmul(const Tensor& given_a, const Tensor& given_b) {
  const Tensor a = autocast(given_a), b = autocast(given_b);
  require_same_device("matmul", {a, b});
  require_same_dtype("matmul", {a, b});
  require(a.dtype() != DType::Bool, "matmul: not defined for bool tensors");
  require(a.rank() > 0 && b.rank() > 0 && a.shape().back() == b.shape()[b.rank() - 1 - (b.rank() > 1)],
          "matmul: shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied");
  if (a.rank() == 1 && b.rank() == 1) return to(sum(widened(a) * widened(b)), a.dtype());
  Tensor result = batched(in_kernel_type(a.rank() == 1 ? unsqueeze(a, 0) : a),
                          in_kernel_type(b.rank() == 1 ? unsqueeze(b, 1) : b));
  if (a.rank() == 1 || b.rank() == 1) result = squeeze(result, Axes{a.rank() == 1 ? -2 : -1});
  return to(result, a.dtype());
}

Tensor linear(const Tensor& given_x, const Tensor& given_weight, const Tensor& given_bias) {
  const Tensor x = autocast(given_x), weight = autocast(given_weight), bias = autocast(given_bias);
  require_same_device("linear", {x, weight, bias});
  require_same_dtype("linear", {x, weight, bias});
  require(
      x.rank() > 0 && (weight.rank() == 1 || weight.rank() == 2) && x.shape().back() == weight.shape().back(),
      "linear: an input of shape ", x.shape(), " does not fit a weight of shape ", weight.shape());
  if (weight.rank() == 1 || !is_floating(x.dtype()) || (bias && bias.rank() > 1)) {
    const Tensor result = matmul(x, transpose(weight, 0, -1));
    return bias ? result + bias : result;
  }
  require(!bias || bias.size() == 1 || bias.size() == weight.shape()[0], "linear: a bias of shape ",
          bias ? bias.shape() : Shape(), " does not fit a weight of shape ", weight.shape());
  const Tensor rows = product(as_rows(in_kernel_type(x)), in_kernel_type(weight), false, true);
  return from_rows(to(bias ? rows + in_kernel_type(bias) : rows, x.dtype()), x);
}

}  // namespace fl::ops
