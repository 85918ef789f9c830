// The gradient of a Boltzmann machine's negative log-likelihood: its statistics less those of the data.
#include "graph/routine_call.h"
#include "ops/boltzmann.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

/// Its weights sum to 1, unless they are all zero.
Phase checked_phase(const Machine& machine, const Phase& phase) {
  constexpr const char* op = "gradients";
  const PerLayer states = machine.checked_states(op, phase.states);
  for (const Tensor& state : states)
    require(state && state.size() > 0, op, ": expected at least one row of states for every layer");
  if (!phase.weights) return {states};
  const Shape rows{states[0].shape()[0]};
  require(phase.weights.shape() == rows, op, ": expected a weight for each of ", rows[0], " rows, got shape ",
          phase.weights.shape());
  require_same_device(op, {states[0], phase.weights});
  const Tensor weights = to(phase.weights.detach(), machine.dtype()), total = sum(weights);
  return {states, where(eq(total, 0), 1.0 / rows[0], weights / total)};
}

/// The weights' gradient, and those of the biases of layers `x` and `y`.
Values pair_gradients(const Machine& machine, const Phase& data, const Phase& model, const PerLayer& offsets,
                      size_t x, size_t y) {
  Values inputs;
  for (const Phase* phase : {&data, &model})
    for (const Tensor& input : {phase->states[x], phase->states[y], phase->weights})
      inputs.push_back(input ? input.value() : Value());
  for (size_t layer : {x, y}) inputs.push_back(offsets.empty() ? Value() : offsets[layer].value());
  const int64_t x_size = machine.size(x), y_size = machine.size(y);
  const StatisticsAttributes attributes{
      {data.states[0].shape()[0], model.states[0].shape()[0]}, x_size, y_size, x == 0};
  const DType dtype = machine.dtype();
  return record_routine(Routine::Statistics, pack(attributes), inputs,
                        {{dtype, {x_size, y_size}}, {dtype, {x_size}}, {dtype, {y_size}}});
}

/// A pair of units has one weight, which stands on both sides of the diagonal.
MachineGradients lone_layer_gradients(const Machine& machine, Phase data, Phase model,
                                      const PerLayer& offsets) {
  if (!offsets.empty())
    for (Phase* phase : {&data, &model}) phase->states[0] = phase->states[0] - offsets[0];
  const Values pair = pair_gradients(machine, data, model, {}, 0, 0);
  const Tensor product(pair[0]), moments(pair[1]), units = positions(machine.size(0), 0, 2, machine.device());
  const Tensor weights =
      where(eq(units, transpose(units, 0, 1)), 0, (product + transpose(product, 0, 1)) / 2);
  return {{weights}, {offsets.empty() ? moments : moments - sum(weights * offsets[0], {Axes{1}})}};
}

}  // namespace

MachineGradients gradients(const Machine& machine, const Phase& given_data, const Phase& given_model,
                           const PerLayer& given_offsets) {
  machine.check("gradients");
  const Phase data = checked_phase(machine, given_data), model = checked_phase(machine, given_model);
  const PerLayer offsets = machine.checked_vectors("gradients", "offsets", given_offsets);
  if (machine.layers() == 1) return lone_layer_gradients(machine, data, model, offsets);
  MachineGradients result;
  for (size_t l = 0; l + 1 < machine.layers(); ++l) {
    const Values pair = pair_gradients(machine, data, model, offsets, l, l + 1);
    result.weights.emplace_back(pair[0]);
    if (l == 0)
      result.biases.emplace_back(pair[1]);
    else if (!offsets.empty())
      result.biases[l] = result.biases[l] + Tensor(pair[1]);
    result.biases.emplace_back(pair[2]);
  }
  return result;
}

}  // namespace fl::ops
