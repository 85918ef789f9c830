#include "graph/primitives.h"

#include <cmath>
#include <optional>

#include "core/layout.h"

namespace fl {
namespace {

Argument argument_of(Scalar number, DType dtype) {
  if (is_floating(dtype)) return {.real = number.real()};
  if (dtype == DType::Bool) return {.integer = number.real() != 0};
  require(!number.is_real() || std::abs(number.real()) < 0x1p63, "the number ", number.real(),
          " does not fit in ", dtype);
  return {.integer = number.integer()};
}

bool is_zero(const Node& node) { return node.is(Opcode::Argument) && node.arguments[0].real == 0; }

// A write to stored state is left closed, so that it can stay in place.
std::optional<Range> written_range(const Node& node) {
  if (!node.opens_as(Op::SliceUpdate) || node.replaced || node.inputs[1]->dtype != node.dtype) return {};
  const auto [axis, step] = node.attributes_as<SliceAttributes>();
  return Range{int(axis), node.arguments[0].integer, node.inputs[1]->shape[axis], step};
}

bool is_write_to(const Node& node, const Range& range) {
  const std::optional<Range> written = written_range(node);
  return written && written->axis == range.axis && written->start == range.start &&
         written->length == range.length && (range.length == 1 || written->step == range.step);
}

int64_t last_of(const Range& range) {
  return range.start + std::max<int64_t>(range.length - 1, 0) * range.step;
}

// A write whose base has another reader must copy all of it. So reads go round the writes that they can, or
// filling a table row by row, and its gradient, would take quadratic time. Only a gradient's writes, which
// clear or add, are worth a long search.
Value before_writes_elsewhere(const Value& whole, const Range& read) {
  const auto misses = [&](int64_t first, int64_t last) { return last_of(read) < first || last < read.start; };
  const Value* value = &whole;
  int patience = 16;
  while (const std::optional<Range> written = written_range(**value)) {
    const Node& write = **value;
    if (written->axis != read.axis || !misses(written->start, last_of(*written))) break;
    const bool of_gradient = write.variant_as<SliceWrite>() == SliceWrite::Add || is_zero(*write.inputs[1]);
    if (!of_gradient && patience-- == 0) break;
    const bool misses_all =
        write.trace_id == 0 && write.writes.base && misses(write.writes.first, write.writes.last);
    value = misses_all ? write.writes.base : &write.inputs[0];
  }
  return *value;
}

Value with_writes_summed_up(Value write) {
  // A write that is never traced would not notice when those under it are evaluated, and drop their inputs.
  const std::optional<Range> own = written_range(*write);
  if (!own || write->symbolic) return write;
  const Node& base = *write->inputs[0];
  const std::optional<Range> before = written_range(base);
  write->writes = {own->start, last_of(*own), &write->inputs[0]};
  if (before && before->axis == own->axis && base.trace_id == 0 && base.writes.base)
    write->writes = {std::min(own->start, base.writes.first), std::max(last_of(*own), base.writes.last),
                     base.writes.base};
  return write;
}

// A few writes that cover zeros exactly, as the gradients of a split do, need neither the zeros nor the sums.
Value joined_if_whole(const Value& write) {
  constexpr size_t kMostPieces = 8;
  std::vector<std::pair<Range, Value>> writes;
  for (const Node* node = &*write; !is_zero(*node); node = &*node->inputs[0]) {
    const std::optional<Range> range = written_range(*node);
    if (!range || range->step != 1 || writes.size() == kMostPieces) return write;
    writes.emplace_back(*range, node->inputs[1]);
  }
  std::ranges::sort(writes, {}, [](const auto& entry) { return entry.first.start; });
  const int axis = writes[0].first.axis;
  Values pieces;
  int64_t end = 0;
  for (const auto& [range, piece] : writes) {
    if (range.axis != axis || range.start != end) return write;
    end += range.length;
    pieces.push_back(piece);
  }
  if (end != write->shape[axis]) return write;
  return record({Op::Concat, {}, write->dtype, write->shape, {axis}}, write->device, std::move(pieces));
}

}  // namespace

Value constant(Scalar number, DType dtype, Device device, const Shape& shape) {
  return record({Op::Elementwise, Opcode::Argument, dtype, shape}, device, {}, {argument_of(number, dtype)});
}

Value elementwise(const char* name, Opcode opcode, DType dtype, Values inputs) {
  Shape shape = inputs[0]->shape;
  for (size_t i = 1; i < inputs.size(); ++i)
    if (!inputs[i]->shape.empty() && inputs[i]->shape != shape)
      shape = broadcast_shapes(name, shape, inputs[i]->shape);
  const Device device = inputs[0]->device;
  return record({Op::Elementwise, opcode, dtype, std::move(shape)}, device, std::move(inputs));
}

Value copy_of(const Value& value) { return elementwise("copy", Opcode::Cast, value->dtype, {value}); }

Value row_major_copy(const Value& value) {
  return record({Op::Elementwise, Opcode::Cast, value->dtype, value->shape, {1}}, value->device, {value});
}

Value cast(const Value& value, DType dtype) {
  return value->dtype == dtype ? value : elementwise("to", Opcode::Cast, dtype, {value});
}

Value broadcast(const Value& value, const Shape& shape) {
  if (value->shape == shape) return value;
  return record({Op::Elementwise, Opcode::Cast, value->dtype, shape}, value->device, {value});
}

Value reduce(Reduction reduction, const Value& value, AxisMask axes) {
  Shape shape = value->shape;
  AxisMask reduced = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (has_axis(axes, axis) && std::exchange(shape[axis], 1) != 1) reduced |= AxisMask{1} << axis;

  const bool finds_position = reduction == Reduction::ArgMax || reduction == Reduction::ArgMin;
  const DType dtype = finds_position ? DType::Int64 : value->dtype;
  if (value->size() == 0) {
    const bool divides = reduction == Reduction::Mean || reduction == Reduction::Variance;
    return constant(divides ? NAN : reduction == Reduction::Product ? 1.0 : 0.0, dtype, value->device, shape);
  }
  if (reduced) return record({Op::Reduce, reduction, dtype, shape, {reduced}}, value->device, {value});
  if (finds_position) return constant(0, dtype, value->device, shape);
  return reduction == Reduction::Variance ? elementwise("var", Opcode::Sub, dtype, {value, value}) : value;
}

// Each view of a view of the same kind skips the middle one, so loops such as `x = x[1:]` build no chain.

Value reshape(const Value& value, const Shape& shape) {
  if (value->shape == shape) return value;
  if (value->opens_as(Op::Reshape)) return reshape(Value(value->inputs[0]), shape);
  if (value->is(Opcode::Argument))
    return record({Op::Elementwise, Opcode::Argument, value->dtype, shape}, value->device, {},
                  value->arguments);
  return record({Op::Reshape, {}, value->dtype, shape}, value->device, {value});
}

Value permute(const Value& value, const Axes& axes) {
  if (std::is_sorted(axes.begin(), axes.end())) return value;
  if (value->opens_as(Op::Permute))
    return permute(Value(value->inputs[0]), permuted(value->attributes, axes));
  return record({Op::Permute, {}, value->dtype, permuted(value->shape, axes), axes}, value->device, {value});
}

Value slice(const Value& whole, const Range& range) {
  if (range.length == whole->shape[range.axis]) return whole;
  const Value value = before_writes_elsewhere(whole, range);
  if (is_write_to(*value, range)) {
    // Copies, because recording may evaluate the write, which then drops its inputs.
    const Value base = value->inputs[0], update = value->inputs[1];
    if (value->variant_as<SliceWrite>() == SliceWrite::Replace) return update;
    if (!is_write_to(*before_writes_elsewhere(base, range), range))
      return elementwise("add", Opcode::Add, value->dtype, {slice(base, range), update});
  }
  const int64_t step = range.length > 1 ? range.step : 1;
  if (value->opens_as(Op::Slice)) {
    const auto outer = value->attributes_as<SliceAttributes>();
    if (outer.axis == range.axis) {
      const int64_t start = value->arguments[0].integer + range.start * outer.step;
      return slice(Value(value->inputs[0]), {range.axis, start, range.length, step * outer.step});
    }
  }
  Shape shape = value->shape;
  shape[range.axis] = range.length;
  if (value->opens_as(Op::Elementwise) && value->is_broadcast()) {
    const Value source = value->inputs[0];
    const int axis = range.axis - int(shape.size() - source->shape.size());
    const bool repeats = axis < 0 || source->shape[axis] == 1;
    return broadcast(repeats ? source : slice(source, {axis, range.start, range.length, step}), shape);
  }
  return record({Op::Slice, {}, value->dtype, shape, pack(SliceAttributes{range.axis, step})}, value->device,
                {value}, {{.integer = range.start}});
}

Value slice_update(const Value& base, const Range& range, const Value& update) {
  if (update->shape == base->shape) return update;
  if (update->size() == 0) return base;
  const SliceAttributes attributes{range.axis, range.length > 1 ? range.step : 1};
  return with_writes_summed_up(
      record({Op::SliceUpdate, SliceWrite::Replace, base->dtype, base->shape, pack(attributes)}, base->device,
             {base, update}, {{.integer = range.start}}));
}

Value add_gradients(const Value& total, const Value& part) {
  if (!part->opens_as(Op::SliceUpdate) || !is_zero(*part->inputs[0]) || part->dtype == DType::BFloat16)
    return elementwise("add", Opcode::Add, total->dtype, {total, part});
  return joined_if_whole(with_writes_summed_up(
      record({Op::SliceUpdate, SliceWrite::Add, part->dtype, part->shape, part->attributes}, part->device,
             {total, part->inputs[1]}, part->arguments)));
}

}  // namespace fl
