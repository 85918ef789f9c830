// Arithmetic on shapes, strides and memory orders.
#pragma once

#include <optional>

#include "core/shape.h"

namespace fl {

Axes row_major_order(size_t rank);
/// Batch, then the spatial axes, then channels.
Axes channels_last_order(size_t rank);
/// The axes from the largest stride to the smallest.
Axes memory_order(const Strides& strides);
Axes inverse_permutation(const Axes& axes);
Shape permuted(const Shape& values, const Axes& axes);

Strides dense_strides(const Shape& shape, const Axes& order);
inline Strides row_major_strides(const Shape& shape) {
  return dense_strides(shape, row_major_order(shape.size()));
}
/// Whether the strides agree on every axis that has more than one element.
bool same_layout(const Shape& shape, const Strides& a, const Strides& b);
inline bool is_dense(const Shape& shape, const Strides& strides, const Axes& order) {
  return same_layout(shape, strides, dense_strides(shape, order));
}
/// Whether channels are innermost, and that makes a difference.
bool is_channels_last(const Shape& shape, const Strides& strides);
/// The distance in elements from the first element to just past the last.
int64_t span_of(const Shape& shape, const Strides& strides);

/// Strides that read the same memory as shape `to`, if there are any.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to);
/// Strides that repeat a tensor to fill a broadcast shape of the given rank.
Strides broadcast_strides(const Shape& shape, const Strides& strides, size_t rank);
/// NumPy's rule. The error names `op`.
Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

/// Calls `visit` with the offset of each element, in row-major order.
template <class Visit>
void for_each_offset(const Shape& shape, const Strides& strides, const Visit& visit, size_t axis = 0,
                     int64_t offset = 0) {
  if (shape.empty()) return visit(offset);
  for (int64_t i = 0; i < shape[axis]; ++i, offset += strides[axis])
    axis + 1 == shape.size() ? visit(offset) : for_each_offset(shape, strides, visit, axis + 1, offset);
}

/// Counts a negative axis from the end. As in PyTorch, a scalar accepts 0 and -1.
int wrap_axis(const char* op, int64_t axis, size_t rank);

}  // namespace fl
