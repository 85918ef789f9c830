#include "ops/shape.h"

#include "autograd/views.h"
#include "core/layout.h"
#include "graph/checks.h"

namespace fl::ops {
namespace {

Shape inferred_shape(const char* op, const Shape& shape, int64_t size) {
  Shape result = shape;
  int64_t* unknown = nullptr;
  int64_t known = 1;
  bool valid = true;
  for (int64_t& extent : result) {
    if (extent == -1 && !unknown)
      unknown = &extent;
    else
      valid &= extent >= 0 && !__builtin_mul_overflow(known, extent, &known);
  }
  valid &= unknown ? known > 0 && size % known == 0 : known == size;
  require(valid, op, ": shape ", shape, " is invalid for ", size, " elements");
  if (unknown) *unknown = size / known;
  return result;
}

Tensor reshaped_view(const Tensor& x, Shape shape) {
  return view(x, {ViewStep::Kind::Reshape, std::move(shape)});
}

}  // namespace

int existing_axis(const char* op, const Tensor& x, int64_t axis) {
  if (x.rank() == 0) fail(ErrorKind::Index, op, ": a 0-d tensor has no dimension ", axis);
  return wrap_axis(op, axis, x.rank());
}

AxisMask axis_mask(const char* op, const Axes& axes, size_t rank) {
  AxisMask mask = 0;
  for (int64_t given : axes) {
    const int axis = wrap_axis(op, given, rank);
    require(!has_axis(mask, axis), op, ": dimension ", axis, " appears twice in ", axes);
    mask |= AxisMask{1} << axis;
  }
  return mask;
}

Tensor view_as_shape(const Tensor& x, const Shape& shape) {
  return reshaped_view(x, inferred_shape("view", shape, x.size()));
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape full = inferred_shape("reshape", shape, x.size());
  const bool aliases = !x.place().parent() || reshaped_strides(x.shape(), x.place().apparent_strides(), full);
  return reshaped_view(aliases ? x : clone(x), std::move(full));
}

bool is_contiguous(const Tensor& x) {
  return x.size() == 0 || is_dense(x.shape(), x.place().apparent_strides(), row_major_order(x.rank()));
}

Tensor contiguous(const Tensor& x) { return is_contiguous(x) ? x : clone(x); }

Tensor flatten(const Tensor& x, int64_t first, int64_t last) {
  const int begin = wrap_axis("flatten", first, x.rank()), end = wrap_axis("flatten", last, x.rank()) + 1;
  require(begin < end, "flatten: start_dim ", first, " comes after end_dim ", last);
  if (x.rank() == 0) return reshape(x, {1});
  if (begin + 1 == end) return x;
  const Shape& old = x.shape();
  Shape shape(old.begin(), old.begin() + begin);
  shape.push_back(element_count(Shape(old.begin() + begin, old.begin() + end)));
  shape.append(old.begin() + end, old.end());
  return reshape(x, shape);
}

Tensor unflatten(const Tensor& x, int64_t given_axis, const Shape& sizes) {
  const int axis = existing_axis("unflatten", x, given_axis);
  require(!sizes.empty(), "unflatten: sizes must not be empty");
  const Shape parts = inferred_shape("unflatten", sizes, x.shape()[axis]);
  Shape shape(x.shape().begin(), x.shape().begin() + axis);
  shape.append(parts.begin(), parts.end());
  shape.append(x.shape().begin() + axis + 1, x.shape().end());
  return reshaped_view(x, shape);
}

Tensor squeeze(const Tensor& x, const std::optional<Axes>& axes) {
  const AxisMask mask = axes ? axis_mask("squeeze", *axes, x.rank()) : ~AxisMask{0};
  Shape shape;
  for (size_t axis = 0; axis < x.rank(); ++axis)
    if (x.shape()[axis] != 1 || !has_axis(mask, axis)) shape.push_back(x.shape()[axis]);
  return reshaped_view(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert_at(wrap_axis("unsqueeze", axis, x.rank() + 1), 1);
  return reshaped_view(x, shape);
}

Tensor permute(const Tensor& x, const Axes& axes) {
  require(axes.size() == x.rank(), "permute: expected ", x.rank(), " dimensions for shape ", x.shape(),
          ", got ", axes);
  axis_mask("permute", axes, x.rank());
  Axes order;
  for (int64_t axis : axes) order.push_back(wrap_axis("permute", axis, x.rank()));
  return view(x, {ViewStep::Kind::Permute, order});
}

Tensor transpose(const Tensor& x, int64_t a, int64_t b) {
  const int first = wrap_axis("transpose", a, x.rank()), second = wrap_axis("transpose", b, x.rank());
  Axes order = row_major_order(x.rank());
  if (first != second) std::swap(order[first], order[second]);
  return view(x, {ViewStep::Kind::Permute, order});
}

Tensor movedim(const Tensor& x, const Axes& sources, const Axes& destinations) {
  require(sources.size() == destinations.size(), "movedim: source ", sources, " and destination ",
          destinations, " differ in length");
  const AxisMask moved = axis_mask("movedim", sources, x.rank());
  axis_mask("movedim", destinations, x.rank());
  Axes order(x.rank(), -1);
  for (size_t i = 0; i < sources.size() && x.rank() > 0; ++i)
    order[wrap_axis("movedim", destinations[i], x.rank())] = wrap_axis("movedim", sources[i], x.rank());
  int64_t next = 0;
  for (int64_t& axis : order) {
    if (axis >= 0) continue;
    while (has_axis(moved, next)) ++next;
    axis = next++;
  }
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape full = shape;
  for (size_t back = 1; back <= std::min(x.rank(), full.size()); ++back)
    if (int64_t& size = full[full.size() - back]; size == -1) size = x.shape()[x.rank() - back];
  require(broadcasts_to(x.shape(), full), "expand: shape ", x.shape(), " does not broadcast to ", shape);
  return view(x, {ViewStep::Kind::Expand, full});
}

Tensor repeat(const Tensor& x, const Shape& repeats) {
  require(repeats.size() >= x.rank(), "repeat: expected at least ", x.rank(), " counts for shape ", x.shape(),
          ", got ", repeats);
  Shape spaced, expanded, merged;
  for (size_t axis = 0, extra = repeats.size() - x.rank(); axis < repeats.size(); ++axis) {
    const int64_t size = axis < extra ? 1 : x.shape()[axis - extra];
    require(repeats[axis] >= 0, "repeat: counts must not be negative, got ", repeats);
    if (repeats[axis] != 1) {
      spaced.push_back(1);
      expanded.push_back(repeats[axis]);
    }
    spaced.push_back(size);
    expanded.push_back(size);
  }
  const Tensor tiles = clone(expand(reshape(x, spaced), expanded));
  for (size_t axis = 0, next = 0; axis < repeats.size(); ++axis) {
    next += repeats[axis] != 1;
    merged.push_back(repeats[axis] * expanded[next++]);
  }
  return clone(reshape(tiles, merged));
}

Tensor slice(const Tensor& x, const Range& range) { return view(x, {ViewStep::Kind::Slice, {}, range}); }

Tensor narrow(const Tensor& x, int64_t given_axis, int64_t start, int64_t length) {
  const int axis = existing_axis("narrow", x, given_axis);
  const int64_t size = x.shape()[axis];
  if (start < -size || start > size)
    fail(ErrorKind::Index, "narrow: start ", start, " is out of range for a dimension of size ", size);
  if (start < 0) start += size;
  require(length >= 0 && length <= size - start, "narrow: ", length, " elements from ", start,
          " do not fit in a dimension of size ", size);
  return slice(x, {axis, start, length});
}

Tensor select(const Tensor& x, int64_t given_axis, int64_t index) {
  const int axis = existing_axis("select", x, given_axis);
  Shape shape = x.shape();
  const int64_t size = shape[axis];
  if (index < -size || index >= size) throw check_error(CheckKind::Indexing, index, size);
  shape.erase_at(axis);
  return reshaped_view(slice(x, {axis, index < 0 ? index + size : index, 1}), shape);
}

}  // namespace fl::ops
