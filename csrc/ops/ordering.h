// Sorting, searching and running totals.
#pragma once

#include <optional>
#include <utility>

#include "ops/operand.h"

namespace fl::ops {

/// Values and positions of the first `count` elements of a stable sort, or of all. NaN is the greatest.
std::pair<Tensor, Tensor> sort(const char* op, const Tensor& x, int64_t axis, bool descending,
                               std::optional<int64_t> count = {});
/// `sorted` is one sequence, or one for each row of `values`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right);

// scan.cpp
Tensor cumsum(const Tensor& x, int64_t axis, std::optional<DType> dtype = {});
Tensor cumprod(const Tensor& x, int64_t axis, std::optional<DType> dtype = {});
/// Values and positions. Of equal elements, the last wins.
std::pair<Tensor, Tensor> cummax(const Tensor& x, int64_t axis);
std::pair<Tensor, Tensor> cummin(const Tensor& x, int64_t axis);

}  // namespace fl::ops
