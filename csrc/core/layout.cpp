#include "core/layout.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace fl {

Axes row_major_order(size_t rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Axes channels_last_order(size_t rank) {
  Axes order = row_major_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Axes memory_order(const Strides& strides) {
  Axes order = row_major_order(strides.size());
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return strides[a] != strides[b] ? strides[a] > strides[b] : a < b; });
  return order;
}

Axes inverse_permutation(const Axes& axes) {
  Axes inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
  return inverse;
}

Shape permuted(const Shape& values, const Axes& axes) {
  Shape result;
  for (int64_t axis : axes) result.push_back(values[axis]);
  return result;
}

Strides dense_strides(const Shape& shape, const Axes& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return strides;
}

bool same_layout(const Shape& shape, const Strides& a, const Strides& b) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  return true;
}

bool is_channels_last(const Shape& shape, const Strides& strides) {
  if (shape.size() < 3 || shape[1] == 1 || strides[1] != 1) return false;
  return std::any_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size > 1; });
}

int64_t span_of(const Shape& shape, const Strides& strides) {
  int64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) span += (shape[axis] - 1) * strides[axis];
  return span;
}

// From the innermost axis outwards, old axes merge into evenly spaced runs, which the new axes then divide
// up.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to) {
  if (element_count(from) == 0) return row_major_strides(to);
  Strides result(to.size());
  size_t next = from.size();
  int64_t run = 1, stride = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    while (run % to[axis] != 0) {
      if (from[--next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= from[next];
    }
    result[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, size_t rank) {
  Strides result(rank - shape.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) result.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  return result;
}

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  int64_t* aligned = result.end() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    if (aligned[i] == 1) aligned[i] = shorter[i];
    require(shorter[i] == 1 || shorter[i] == aligned[i], op, ": shapes ", a, " and ", b, " do not broadcast");
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.begin(), from.end(), to.end() - from.size(),
                                                [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

int wrap_axis(const char* op, int64_t axis, size_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (axis < -count || axis >= count)
    fail(ErrorKind::Index, op, ": dimension ", axis, " is out of range for a tensor with ", rank,
         " dimensions");
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

}  // namespace fl
