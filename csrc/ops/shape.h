// Ops that rearrange elements. Those that are views in PyTorch are views here.
#pragma once

#include <optional>
#include <vector>

#include "ops/operand.h"

namespace fl::ops {

/// Always a view. One size may be -1.
Tensor view_as_shape(const Tensor& x, const Shape& shape);
/// A view where PyTorch's would be one, and otherwise a copy.
Tensor reshape(const Tensor& x, const Shape& shape);
bool is_contiguous(const Tensor& x);
Tensor contiguous(const Tensor& x);
Tensor flatten(const Tensor& x, int64_t first = 0, int64_t last = -1);
Tensor unflatten(const Tensor& x, int64_t axis, const Shape& sizes);
Tensor squeeze(const Tensor& x, const std::optional<Axes>& axes);
Tensor unsqueeze(const Tensor& x, int64_t axis);

Tensor permute(const Tensor& x, const Axes& axes);
Tensor transpose(const Tensor& x, int64_t a, int64_t b);
Tensor movedim(const Tensor& x, const Axes& sources, const Axes& destinations);

/// A size of -1 keeps the old one.
Tensor expand(const Tensor& x, const Shape& shape);
Tensor repeat(const Tensor& x, const Shape& repeats);

/// The range must be valid.
Tensor slice(const Tensor& x, const Range& range);
Tensor narrow(const Tensor& x, int64_t axis, int64_t start, int64_t length);
Tensor select(const Tensor& x, int64_t axis, int64_t index);

// join.cpp
Tensor cat(std::vector<Tensor> tensors, int64_t axis);
Tensor roll(const Tensor& x, int64_t shift, int64_t axis);
Tensor stack(std::vector<Tensor> tensors, int64_t axis);
std::vector<Tensor> split(const Tensor& x, const Shape& sizes, int64_t axis);
std::vector<Tensor> split(const Tensor& x, int64_t size, int64_t axis);
std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t axis);
std::vector<Tensor> unbind(const Tensor& x, int64_t axis);
/// `pads` has a (front, back) pair for each axis, starting from the last. A negative one crops.
Tensor constant_pad(const Tensor& x, const Shape& pads, Scalar value);

/// Like `wrap_axis`, for ops that need the axis to exist.
int existing_axis(const char* op, const Tensor& x, int64_t axis);
/// Raises if an axis appears twice.
AxisMask axis_mask(const char* op, const Axes& axes, size_t rank);

}  // namespace fl::ops
