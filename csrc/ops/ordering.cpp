#include "ops/ordering.h"

#include "graph/routine_call.h"
#include "graph/routines/ordering.h"
#include "ops/creation.h"
#include "ops/index.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

Value in_ordered_type(const Tensor& x, DType dtype) {
  return cast(x.value(), std::max(arithmetic_type(dtype), DType::Int32));
}

}  // namespace

std::pair<Tensor, Tensor> sort(const char* op, const Tensor& x, int64_t given_axis, bool descending,
                               std::optional<int64_t> wanted) {
  const int axis = wrap_axis(op, given_axis, x.rank());
  const int64_t length = x.rank() == 0 ? 1 : x.shape()[axis], count = wanted.value_or(length);
  require(count >= 0 && count <= length, op, ": k = ", count, " is out of range for a dimension of size ",
          length);
  if (x.rank() == 0) return {clone(x), full({}, 0, DType::Int64, x.device())};

  const Value rows = in_ordered_type(movedim(x.detach(), {axis}, {-1}), x.dtype());
  Shape shape = rows->shape;
  shape.back() = count;
  const SortAttributes attributes{rows->size() / std::max<int64_t>(length, 1), length, count, descending};
  const Values sorted =
      record_routine(Routine::Sort, pack(attributes), {rows}, {{DType::Int64, shape}, {rows->dtype, shape}});
  const auto put_back = [&](const Value& value) { return movedim(Tensor(value), {-1}, {axis}).value(); };
  const Tensor places(put_back(sorted[0]));
  return {track(op, put_back(cast(sorted[1], x.dtype())), {x}, {places},
                [axis](const Backward& b, size_t) {
                  const Port& x = b.input(0);
                  return put(full(x.shape, 0, x.dtype, x.device), axis, b.saved(0), b.grad(), false);
                }),
          Tensor(places.value())};
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  require_same_device("searchsorted", {sorted, values});
  const Shape &a = sorted.shape(), &b = values.shape();
  require(a.size() == 1 ||
              (a.size() > 1 && a.size() == b.size() && std::equal(a.begin(), a.end() - 1, b.begin())),
          "searchsorted: sequences of shape ", a, " do not fit values of shape ", b);
  const Operand first(sorted), second(values);
  const DType dtype = result_type({&first, &second});
  const int64_t rows = element_count(Shape(a.begin(), a.end() - 1));
  const SearchAttributes attributes{rows, a.back(), values.size() / std::max<int64_t>(rows, 1), right};
  return Tensor(record_routine(Routine::Search, pack(attributes),
                               {in_ordered_type(sorted, dtype), in_ordered_type(values, dtype)},
                               {{DType::Int64, b}})[0]);
}

}  // namespace fl::ops
