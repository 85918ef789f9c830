#include "ops/index.h"

#include "core/layout.h"
#include "graph/transfer.h"
#include "ops/checked.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

/// A gather with this second attribute reads, at position i along its axis, entry `index - i`.
constexpr int64_t kCountsDown = 1;

Tensor at_least_1d(const Tensor& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

void require_covers(const char* op, const char* what, const Shape& shape, const Shape& index, int free_axis) {
  bool covers = shape.size() == index.size();
  for (size_t axis = 0; covers && axis < shape.size(); ++axis)
    covers = int(axis) == free_axis || index[axis] <= shape[axis];
  require(covers, op, ": an index of shape ", index, " does not fit in ", what, " of shape ", shape);
}

// An expanded index is checked and read in its compact form.
Tensor compact_indices(const char* op, const Tensor& index, const IndexRule& rule) {
  Value value = index.value();
  if (value->opens_as(Op::Elementwise) && value->is_broadcast()) value = Value(value->inputs[0]);
  Shape shape(index.rank() - value->shape.size(), 1);
  shape.append(value->shape.begin(), value->shape.end());
  return checked_indices(op, Tensor(fl::reshape(value, shape)), rule, index.device()).indices;
}

// Items are added one by one, so in float32 a total of very many would drift.
DType total_type(DType dtype, int64_t items, int64_t places) {
  if (dtype == DType::Bool) return DType::Int64;
  const bool is_crowded = items > 1 << 17 && items / 256 >= places;
  return is_floating(dtype) && is_crowded ? DType::Float64 : arithmetic_type(dtype);
}

Tensor triangle(const char* op, const Tensor& x, int64_t diagonal, bool lower) {
  require(x.rank() >= 2, op, ": expected at least 2 dimensions, got shape ", x.shape());
  const int64_t rows = x.shape()[x.rank() - 2], columns = x.shape().back();
  const Tensor column = positions(columns, 1, 2, x.device());
  const Tensor edge = positions(rows, 0, 2, x.device()) + std::clamp(diagonal, -rows, columns);
  return masked_fill(x, lower ? gt(column, edge) : lt(column, edge), 0);
}

}  // namespace

Tensor take(const Tensor& table, int axis, const Tensor& index, const Shape& shape) {
  Value items = record({Op::Index, IndexStep::Kind::Gather, table.dtype(), shape, {axis}}, table.device(),
                       {table.value(), index.value()});
  return track("gather", std::move(items), {table}, {index}, [axis](const Backward& b, size_t) {
    const Port& table = b.input(0);
    return put(full(table.shape, 0, table.dtype, table.device), axis, b.saved(0), b.grad(), true);
  });
}

Tensor put(const Tensor& table, int axis, const Tensor& index, const Tensor& items, bool adds) {
  const DType dtype = table.dtype();
  if (const DType wide = adds ? total_type(dtype, items.shape()[axis], table.shape()[axis]) : dtype;
      wide != dtype)
    return to(put(to(table, wide), axis, index, to(items, wide), true), dtype);
  const auto kind = adds ? IndexStep::Kind::ScatterAdd : IndexStep::Kind::Scatter;
  Value result = items.size() == 0 ? table.value()
                                   : record({Op::Index, kind, dtype, table.shape(), {axis}}, table.device(),
                                            {table.value(), index.value(), items.value()});
  return track("scatter", std::move(result), {table, items}, {index},
               [axis, adds, shape = items.shape()](const Backward& b, size_t input) {
                 if (input == 1) return take(b.grad(), axis, b.saved(0), shape);
                 return adds ? b.grad()
                             : put(b.grad(), axis, b.saved(0),
                                   full(shape, 0, b.grad().dtype(), b.grad().device()), false);
               });
}

Tensor gather(const Tensor& given, int64_t given_axis, const Tensor& index) {
  require_same_device("gather", {given, index});
  const int axis = wrap_axis("gather", given_axis, given.rank());
  const Tensor table = at_least_1d(given), places = at_least_1d(index);
  require_covers("gather", "a tensor", table.shape(), places.shape(), axis);
  const Tensor valid = compact_indices("gather", places, {CheckKind::Gather, table.shape()[axis]});
  const Tensor items = take(table, axis, valid, places.shape());
  return index.rank() == 0 ? reshape(items, {}) : items;
}

Tensor scatter(const Tensor& given, int64_t given_axis, const Tensor& index, const Operand& source,
               bool adds) {
  require_same_device("scatter", {given, index, source.tensor});
  require_same_dtype("scatter", {given, source.tensor});
  const int axis = wrap_axis("scatter", given_axis, given.rank());
  const Tensor table = at_least_1d(given), places = at_least_1d(index);
  require_covers("scatter", "a tensor", table.shape(), places.shape(), axis);
  Tensor items = source.tensor ? at_least_1d(source.tensor)
                               : full(places.shape(), source.number, table.dtype(), table.device());
  require_covers("scatter", "a source", items.shape(), places.shape(), -1);
  for (int other = 0; other < int(places.rank()); ++other)
    if (items.shape()[other] > places.shape()[other]) items = slice(items, {other, 0, places.shape()[other]});
  const Tensor valid = compact_indices("scatter", places, {CheckKind::Scatter, table.shape()[axis]});
  const Tensor result = put(table, axis, valid, items, adds);
  return given.rank() == 0 ? reshape(result, {}) : result;
}

Tensor index_select(const Tensor& given, int64_t given_axis, const Tensor& index) {
  require(index.rank() <= 1, "index_select: expected a 1-d index, got shape ", index.shape());
  if (!index.device().is_cpu()) require_same_device("index_select", {given, index});
  const int axis = wrap_axis("index_select", given_axis, given.rank());
  const Tensor table = at_least_1d(given);
  Shape shape = table.shape(), aligned(table.rank(), 1);
  const Tensor valid =
      checked_indices("index_select", index, {CheckKind::IndexSelect, shape[axis]}, table.device()).indices;
  shape[axis] = aligned[axis] = index.size();
  const Tensor items = take(table, axis, reshape(valid, aligned), shape);
  return given.rank() == 0 ? reshape(items, {}) : items;
}

Tensor embedding(const Tensor& table, const Tensor& index, std::optional<int64_t> frozen) {
  require(table.rank() == 2, "embedding: expected a 2-d weight, got shape ", table.shape());
  require_same_device("embedding", {table, index});
  const int64_t rows = table.shape()[0], width = table.shape()[1];
  require(!frozen || (*frozen >= -rows && *frozen < rows), "embedding: padding_idx ", frozen.value_or(0),
          " is out of range for ", rows, " embeddings");
  const Tensor column =
      reshape(checked_indices("embedding", index, {CheckKind::Embedding, rows}, table.device()).indices,
              {index.size(), 1});
  Tensor items = take(table, 0, column, {index.size(), width});
  if (frozen)
    items = track("embedding", items.value(), {items}, {column},
                  [row = (*frozen + rows) % rows](const Backward& b, size_t) {
                    return where(eq(b.saved(0), row), 0, b.grad());
                  });
  Shape shape = index.shape();
  shape.push_back(width);
  return reshape(items, shape);
}

Tensor one_hot(const Tensor& labels, int64_t classes) {
  require(classes > 0, "one_hot: num_classes must be positive, got ", classes);
  const Device device = labels.device();
  const Tensor valid = checked_indices("one_hot", labels, {CheckKind::OneHot, classes}, device).indices;
  const Tensor places = unsqueeze(valid, -1);
  Shape shape = labels.shape();
  shape.push_back(classes);
  return put(full(shape, 0, DType::Int64, device), labels.rank(), places,
             full(places.shape(), 1, DType::Int64, device), false);
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const AxisMask mask = axis_mask("flip", axes, x.rank());
  Value flipped = clone(x).value();
  for (int axis = 0; axis < int(x.rank()); ++axis) {
    if (!has_axis(mask, axis) || x.shape()[axis] <= 1) continue;
    const Tensor last = full({}, x.shape()[axis] - 1, DType::Int64, x.device());
    flipped = record({Op::Index, IndexStep::Kind::Gather, x.dtype(), x.shape(), {axis, kCountsDown}},
                     x.device(), {flipped, last.value()});
  }
  return track("flip", flipped, {x}, {}, [axes](const Backward& b, size_t) { return flip(b.grad(), axes); });
}

Tensor tril(const Tensor& x, int64_t diagonal) { return triangle("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, int64_t diagonal) { return triangle("triu", x, diagonal, false); }

Tensor nonzero(const Tensor& x) {
  const Value flags = to_host(cast(x.value(), DType::Bool));
  const std::span<const uint8_t> set(elements<uint8_t>(flags), flags->size());
  const int64_t count = set.size() - std::ranges::count(set, 0), rank = x.rank();
  const Value found = allocate_value(DType::Int64, {count, rank}, kCpu);
  int64_t *next = elements<int64_t>(found), *const end = next + count * rank;
  Shape position(rank, 0);
  for (const uint8_t* row = set.data(); next < end; row += flags->shape.back()) {
    // Each position is written, and kept only if it is set, since a branch would be mispredicted.
    int64_t* const row_begin = next;
    for (int64_t i = 0, width = flags->shape.back(); i < width && next < end; ++i) {
      next[rank - 1] = i;
      next += (row[i] != 0) * rank;
    }
    for (int64_t axis = 0; axis < rank - 1; ++axis)
      for (int64_t* entry = row_begin; entry < next; entry += rank) entry[axis] = position[axis];
    for (int64_t axis = rank - 2; axis >= 0 && ++position[axis] == flags->shape[axis]; --axis)
      position[axis] = 0;
  }
  return Tensor(to_device(found, x.device()));
}

}  // namespace fl::ops
