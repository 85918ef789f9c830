// A recurrent layer is a product for the inputs of all times, and then one routine that walks through them.
#include "ops/recurrent.h"

#include <numeric>

#include "autograd/backward.h"
#include "autograd/precision.h"
#include "graph/routine_call.h"
#include "graph/routines/recurrence.h"
#include "graph/transfer.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape.h"
#include "ops/work.h"

// With these, the cells' formulas record ops.
namespace fl::formulas {
// clang-format off
template <> inline Tensor sigmoid(Tensor x) { return ops::sigmoid(x); }
template <> inline Tensor tanh(Tensor x) { return ops::tanh(x); }
template <> inline Tensor relu(Tensor x) { return ops::relu(x); }
// clang-format on
}  // namespace fl::formulas

namespace fl::ops {
namespace {

/// A pass over sequences, apart from its differentiable operands.
struct Walk {
  RecurrenceAttributes layer;
  std::vector<int64_t> starts;  ///< Empty if every time has the whole batch.
  Shape output_shape;
};

/// The order of the operands, on the tape too. `Terms` are the input's, (rows, gates * units).
enum WalkOperand { Terms, HiddenWeight, HiddenBias, FirstH, FirstC, kWalkOperands };
using WalkOperands = std::array<Tensor, kWalkOperands>;

// Spelled out in ops, a time at a time. It serves what the routine lacks: projections and second derivatives.
Recurred unrolled_walk(const Walk& walk, const WalkOperands& operands, const Tensor& projection = {}) {
  const RecurrenceAttributes& layer = walk.layer;
  const auto& [terms, weight, bias, first_h, first_c] = operands;
  const Autocast exact({});
  const auto or_zeros = [&](const Tensor& given, int64_t width) {
    return given ? given : full({layer.batch, width}, 0, operands[Terms].dtype(), operands[Terms].device());
  };
  Tensor h = or_zeros(first_h, weight.shape()[1]), c = or_zeros(first_c, layer.units);
  const formulas::Timeline<int64_t> timeline{walk.starts.empty() ? nullptr : walk.starts.data(), layer.batch};
  std::vector<Tensor> outputs(layer.times);
  for (int64_t turn = 0; turn < layer.times; ++turn) {
    const int64_t time = layer.time_at(turn), rows = timeline.rows(time);
    formulas::CellState<Tensor> state{slice(h, {0, 0, rows}), slice(c, {0, 0, rows})};
    std::vector<Tensor> x = split(slice(terms, {0, timeline.first_row(time), rows}), layer.units, 1),
                        r = split(linear(state.h, weight, bias), layer.units, 1);
    Tensor kept[kept_by(Cell::Lstm)];
    with_cell(layer.cell, [&]<Cell cell>() {
      formulas::open_gates<cell>(x.data(), r.data());
      formulas::advance<cell>(x.data(), r.data(), state, kept);
    });
    outputs[time] = projection ? linear(state.h, projection, {}) : state.h;
    h = cat({outputs[time], slice(h, {0, rows, layer.batch - rows})}, 0);
    c = cat({state.c, slice(c, {0, rows, layer.batch - rows})}, 0);
  }
  return {reshape(cat(outputs, 0), walk.output_shape), h, layer.cell == Cell::Lstm ? c : Tensor()};
}

// Clones stand between the operands and their histories, so that each gradient is a partial derivative.
std::vector<Tensor> differentiable_gradients(const Walk& walk, const Backward& b) {
  WalkOperands operands;
  std::vector<Tensor> wanted, outputs, grads, all;
  for (int i = 0; i < kWalkOperands; ++i) {
    if (const Tensor saved = b.saved(i)) operands[i] = clone(saved);
    if (b.node().inputs[i]) wanted.push_back(operands[i]);
  }
  const auto [y, h, c] = unrolled_walk(walk, operands);
  const Tensor results[] = {y, h, c};
  for (size_t i = 0; i < b.node().outputs.size(); ++i)
    if (b.grad(i)) outputs.push_back(results[i]), grads.push_back(b.grad(i));
  const std::vector<Tensor> found = gradients(outputs, grads, wanted, {true, true});
  for (int i = 0, next = 0; i < kWalkOperands; ++i)
    all.push_back(b.node().inputs[i] ? found[next++] : Tensor());
  return all;
}

Value value_or_null(const Tensor& tensor) { return tensor ? tensor.value() : Value(); }

// After the operands, the tape has these.
enum { kSavedStarts = kWalkOperands, kSavedEarlierH, kSavedKept };

// Whether h before each time is just y of the time before, or zeros.
bool y_has_earlier_h(const Walk& walk, const Tensor& first_h) {
  return walk.starts.empty() && walk.layer.times > 1 && !first_h;
}

// `terms` is the gradient of the state's terms.
Tensor hidden_weight_gradient(const Walk& walk, const Backward& b, Tensor terms) {
  const RecurrenceAttributes& layer = walk.layer;
  Tensor earlier_h = b.saved(kSavedEarlierH);
  if (y_has_earlier_h(walk, b.saved(FirstH))) {
    const int64_t rows = (layer.times - 1) * layer.batch;
    terms = slice(terms, {0, layer.descending ? 0 : layer.batch, rows});
    earlier_h = slice(reshape(earlier_h, {-1, layer.units}), {0, layer.descending ? layer.batch : 0, rows});
  }
  const Autocast exact({});
  return matmul(transpose(terms, 0, 1), earlier_h);
}

std::vector<Tensor> routine_gradients(const Walk& walk, const Backward& b) {
  using Result = RecurrenceAttributes::Result;
  RecurrenceAttributes layer = walk.layer;
  layer.backward = true;
  layer.descending = !layer.descending;
  const Value weight = b.saved(HiddenWeight).value(), kept = b.saved(kSavedKept).value();
  const ResultType terms{weight->dtype, {kept->shape[0], weight->shape[0]}},
      state{weight->dtype, {layer.batch, layer.units}};
  const Values grads = record_routine(Routine::Recurrence, pack(layer),
                                      {weight,
                                       {},
                                       value_or_null(b.grad(0)),
                                       value_or_null(b.grad(1)),
                                       layer.cell == Cell::Lstm ? value_or_null(b.grad(2)) : Value(),
                                       value_or_null(b.saved(kSavedStarts)),
                                       kept},
                                      {terms, state, state, terms});
  const Tensor hidden(grads[Result::Out]);
  return {layer.cell == Cell::Gru ? Tensor(grads[Result::Extra]) : hidden,
          hidden_weight_gradient(walk, b, hidden), hidden, Tensor(grads[Result::H]),
          Tensor(grads[Result::C])};
}

Recurred routine_walk(Walk walk, const WalkOperands& operands) {
  using Result = RecurrenceAttributes::Result;
  const RecurrenceAttributes layer = walk.layer;
  const auto& [terms, weight, bias, h, c] = operands;
  const DType dtype = terms.dtype();
  const int64_t rows = terms.shape()[0];
  const Value starts = walk.starts.empty()
                           ? Value()
                           : upload(walk.starts.data(), DType::Int64, {layer.times + 1}, terms.device());
  recorded_multiply_adds += double(rows) * weight.size();
  const ResultType state{dtype, {layer.batch, layer.units}};
  const Values results = record_routine(
      Routine::Recurrence, pack(layer),
      {weight.value(), value_or_null(bias), terms.value(), value_or_null(h), value_or_null(c), starts, {}},
      {{dtype, walk.output_shape},
       state,
       state,
       {dtype, {rows, layer.units}},
       {dtype, {rows, kept_by(layer.cell), layer.units}}});

  Ref<GradNode> node;
  if (is_tracked(operands)) {
    const Value earlier_h = results[y_has_earlier_h(walk, h) ? Result::Out : Result::Extra];
    node = make_grad_node("recurrence", operands, [walk = std::move(walk)](const Backward& b, size_t input) {
      if (b.memo.empty()) b.memo = (grad_enabled() ? differentiable_gradients : routine_gradients)(walk, b);
      return b.memo[input];
    });
    for (const Tensor& operand : operands) save(*node, operand);
    for (const Value& value : {starts, earlier_h, results[Result::Kept]})
      save(*node, value ? Tensor(value) : Tensor());
  }
  const auto output = [&](int result) {
    return node ? add_output(node, results[result]) : Tensor(results[result]);
  };
  return {output(Result::Out), output(Result::H), layer.cell == Cell::Lstm ? output(Result::C) : Tensor()};
}

Walk walk_over(const char* op, const Shape& x, const std::vector<int64_t>& batch_sizes) {
  Walk walk{.output_shape = x};
  if (batch_sizes.empty()) {
    require(x.size() == 2 || (x.size() == 3 && x[0] > 0), op,
            ": expected a batch of sequences that have at least one element, got shape ", x);
    walk.layer.times = x.size() == 3 ? x[0] : 1;
    walk.layer.batch = x[x.size() - 2];
    return walk;
  }
  const bool plausible = x.size() == 2 && std::ranges::is_sorted(batch_sizes, std::greater()) &&
                         batch_sizes.back() > 0 && batch_sizes[0] <= x[0];
  walk.starts.resize(batch_sizes.size() + 1);
  if (plausible) std::partial_sum(batch_sizes.begin(), batch_sizes.end(), walk.starts.begin() + 1);
  require(plausible && walk.starts.back() == x[0], op,
          ": batch_sizes must be positive, never rise, and add up to the rows of the packed data of shape ",
          x);
  walk.layer.times = std::ssize(batch_sizes);
  walk.layer.batch = batch_sizes[0];
  return walk;
}

}  // namespace

Recurred recurrent_layer(Cell cell, const Tensor& x, const RecurrentWeights& weights, const Tensor& h,
                         const Tensor& c, const std::vector<int64_t>& batch_sizes, bool reversed) {
  const char* op = cell == Cell::Lstm ? "lstm" : cell == Cell::Gru ? "gru" : "rnn";
  Walk walk = walk_over(op, x.shape(), batch_sizes);
  require(weights.input.rank() == 2 && weights.hidden.rank() == 2 && weights.hidden.size() > 0, op,
          ": weights must be matrices");
  const int64_t gates = gates_of(cell), units = weights.hidden.shape()[0] / gates, batch = walk.layer.batch;
  const int64_t width = weights.projection ? weights.hidden.shape()[1] : units,
                features = weights.input.shape()[1];
  require(x.shape().back() == features, op, ": expected inputs of size ", features, ", got shape ",
          x.shape());
  require_floating(op, x);
  const auto checked = [&](const char* name, const Tensor& tensor, const Shape& shape) {
    if (!tensor) return tensor;
    require(tensor.shape() == shape, op, ": expected ", name, " of shape ", shape, ", got ", tensor.shape());
    require_same_device(op, {x, tensor});
    if (arithmetic_type(tensor.dtype()) != arithmetic_type(x.dtype())) require_same_dtype(op, {x, tensor});
    return widened(tensor);
  };
  checked("an input weight", weights.input, {gates * units, features});
  const Tensor terms =
      linear(reshape(x, {element_count(Shape(x.shape().begin(), x.shape().end() - 1)), features}),
             weights.input, weights.input_bias);
  const WalkOperands operands{
      widened(terms), checked("a hidden weight", weights.hidden, {gates * units, width}),
      checked("a hidden bias", weights.hidden_bias, {gates * units}),
      checked("a hidden state", h, {batch, width}), checked("a cell state", c, {batch, units})};
  walk.layer = {cell, walk.layer.times, batch, units, false, reversed};
  walk.output_shape.back() = width;
  const Recurred result =
      weights.projection
          ? unrolled_walk(walk, operands, checked("a projection", weights.projection, {width, units}))
          : routine_walk(std::move(walk), operands);
  return {to(result.y, terms.dtype()), to(result.h, terms.dtype()),
          result.c ? to(result.c, terms.dtype()) : Tensor()};
}

}  // namespace fl::ops
