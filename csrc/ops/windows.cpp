#include "ops/windows.h"

#include "ops/shape.h"

namespace fl::ops {

Shape per_axis(const char* op, const char* option, const Shape& given, int spatial, int64_t lowest) {
  require(given.size() == 1 || int(given.size()) == spatial, op, ": ", option, " must be one integer or ",
          spatial, ", got ", given);
  for (int64_t size : given)
    require(size >= lowest && size <= INT32_MAX, op, ": ", option, " must lie between ", lowest,
            " and 2^31, got ", given);
  return given.size() == 1 ? Shape(spatial, given[0]) : given;
}

Tensor with_batch(const char* op, const Tensor& x, int spatial) {
  const int extra = int(x.rank()) - spatial;
  require(extra == 1 || extra == 2, op, ": expected a ", spatial + 2, "-d input, or a ", spatial + 1,
          "-d one without a batch, got shape ", x.shape());
  require_floating(op, x);
  require(
      std::none_of(x.shape().end() - spatial - 1, x.shape().end(), [](int64_t size) { return size == 0; }),
      op, ": only the batch may be empty, got shape ", x.shape());
  return in_kernel_type(extra == 1 ? unsqueeze(x, 0) : x);
}

Tensor like_given(const Tensor& result, const Tensor& given) {
  return result.rank() == given.rank() ? result : squeeze(result, Axes{0});
}

Shape image_shape(int64_t first, int64_t second, const WindowAxis (&axes)[kSpatialAxes], int spatial,
                  long long WindowAxis::* field) {
  Shape shape{first, second};
  for (const WindowAxis& axis : std::span(axes).last(spatial)) shape.push_back(axis.*field);
  return shape;
}

Tensor along_channels(const Tensor& vector, size_t rank) {
  Shape shape(rank, 1);
  shape[1] = vector.size();
  return view_as_shape(vector, shape);
}

}  // namespace fl::ops
