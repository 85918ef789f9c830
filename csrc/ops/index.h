// Reading and writing elements by position.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "ops/operand.h"

namespace fl::ops {

/// Trusts `index`, which is int64, has the table's rank and broadcasts to `shape`.
Tensor take(const Tensor& table, int axis, const Tensor& index, const Shape& shape);
/// The table with `items` written, or added, where `take` would read.
Tensor put(const Tensor& table, int axis, const Tensor& index, const Tensor& items, bool adds);

Tensor gather(const Tensor& table, int64_t axis, const Tensor& index);
Tensor scatter(const Tensor& table, int64_t axis, const Tensor& index, const Operand& source, bool adds);
Tensor index_select(const Tensor& table, int64_t axis, const Tensor& index);
/// Rows of `table`. The row `frozen` takes no gradient.
Tensor embedding(const Tensor& table, const Tensor& index, std::optional<int64_t> frozen);
Tensor one_hot(const Tensor& labels, int64_t classes);
Tensor flip(const Tensor& x, const Axes& axes);
Tensor tril(const Tensor& x, int64_t diagonal);
Tensor triu(const Tensor& x, int64_t diagonal);
/// (count, rank) positions. The shape depends on the contents, so this evaluates `x`.
Tensor nonzero(const Tensor& x);

// subscript.cpp

/// Python's `start:stop:step`, with missing bounds at the extremes of int64.
struct Span {
  int64_t start, stop, step;
};
struct NewAxis {};
struct Ellipsis {};

using Subscript = std::variant<int64_t, Span, NewAxis, Ellipsis, Tensor>;

Tensor get_item(const Tensor& x, const std::vector<Subscript>& subscripts);
void set_item(const Tensor& x, const std::vector<Subscript>& subscripts, const Operand& value);

}  // namespace fl::ops
