#include "ops/boltzmann.h"

namespace fl::ops {

UnitKind unit_named(std::string_view name) {
#define FUSELET_MATCH(Name, spelling) \
  if (name == spelling) return UnitKind::Name;
  FUSELET_UNITS(FUSELET_MATCH)
#undef FUSELET_MATCH
#define FUSELET_LISTED(Name, spelling) " '" spelling "'"
  fail(ErrorKind::Value, "there are no '", name, "' units. The kinds are" FUSELET_UNITS(FUSELET_LISTED));
#undef FUSELET_LISTED
}

void Machine::check(const char* op) const {
  require(layers() >= 1 && layers() <= UINT16_MAX, op, ": expected from 1 to ", UINT16_MAX, " layers, got ",
          layers());
  const size_t pairs = std::max<size_t>(layers() - 1, 1);
  require(biases.size() == layers() && weights.size() == pairs, op, ": ", layers(), " layers need ", layers(),
          " biases and ", pairs, " weights, got ", biases.size(), " and ", weights.size());
  require(dtype() == DType::Float32 || dtype() == DType::Float64, op,
          ": expected float32 or float64 parameters, got ", dtype());
  for (size_t l = 0; l < layers(); ++l) {
    require(biases[l].rank() == 1 && size(l) > 0 && size(l) <= INT32_MAX, op, ": the bias of layer ", l,
            " must be a vector of 1 to 2^31 - 1 units, got shape ", biases[l].shape());
    require(units[l] != UnitKind::Categorical || (categories > 0 && size(l) % categories == 0), op, ": the ",
            size(l), " units of layer ", l, " do not form sites of ", categories, " categories");
    require_same_device(op, {biases[0], biases[l]});
    require_same_dtype(op, {biases[0], biases[l]});
  }
  require(layers() > 1 || units[0] != UnitKind::Categorical, op,
          ": categorical units cannot be coupled to their own layer");
  for (size_t l = 0; l < pairs; ++l) {
    const Shape expected{size(l), size(std::min(l + 1, layers() - 1))};
    require(weights[l].shape() == expected, op, ": expected weights of shape ", expected, ", got ",
            weights[l].shape());
    require_same_device(op, {biases[0], weights[l]});
    require_same_dtype(op, {biases[0], weights[l]});
  }
}

PerLayer Machine::checked_states(const char* op, PerLayer states, size_t leading_rank) const {
  require(states.size() == layers(), op, ": expected states for ", layers(), " layers, got ", states.size());
  Shape expected;
  for (size_t l = 0; l < layers(); ++l) {
    Tensor& state = states[l];
    if (!state) continue;
    require(state.rank() == leading_rank + 1, op, ": the states of layer ", l, " must have ",
            leading_rank + 1, " dimensions, got shape ", state.shape());
    if (expected.empty()) expected = state.shape();
    expected.back() = size(l);
    require(state.shape() == expected, op, ": the states of layer ", l, " must have shape ", expected,
            ", got ", state.shape());
    require_same_device(op, {biases[0], state});
    state = Tensor(cast(state.value(), dtype()));
  }
  require(!expected.empty(), op, ": expected the states of at least one layer");
  return states;
}

PerLayer Machine::checked_vectors(const char* op, const char* what, PerLayer vectors) const {
  require(vectors.empty() || vectors.size() == layers(), op, ": expected ", what, " for ", layers(),
          " layers, got ", vectors.size());
  for (size_t l = 0; l < vectors.size(); ++l) {
    require(vectors[l].shape() == biases[l].shape(), op, ": the ", what, " of layer ", l, " must have shape ",
            biases[l].shape(), ", got ", vectors[l].shape());
    require_same_device(op, {biases[0], vectors[l]});
    vectors[l] = Tensor(cast(vectors[l].value(), dtype()));
  }
  return vectors;
}

}  // namespace fl::ops
