// Gibbs sampling, and the tempering and annealing that are built on it.
#include <cmath>

#include "graph/evaluate.h"
#include "graph/host.h"
#include "graph/routine_call.h"
#include "ops/boltzmann.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

/// All of a Gibbs routine but its states and its length. The operands have been checked.
struct Sweeps {
  const Machine& machine;
  int first_parity = 0;
  Sampling how;
  Tally tally = Tally::None;
  bool mean_field = false;
  bool draws = true;  ///< If not, the random stream is left alone.

  int64_t turns_in(int64_t sweeps) const { return machine.layers() > 1 ? 2 * sweeps : sweeps; }
};

Value value_in(const PerLayer& tensors, size_t layer) {
  return layer < tensors.size() && tensors[layer] ? tensors[layer].value() : Value();
}

const Tensor& any_state(const PerLayer& states) {
  return *std::ranges::find_if(states, [](const Tensor& state) { return bool(state); });
}

Arguments noise_arguments(int64_t counters) {
  Generator& generator = default_generator();
  const uint64_t counter = std::exchange(generator.counter, generator.counter + philox_counters(counters));
  return {{.integer = int64_t(generator.seed)}, {.integer = int64_t(counter)}};
}

Drawn record_turns(const Sweeps& sweeps, const PerLayer& states, int64_t turns) {
  const auto& [machine, first_parity, how, tally, mean_field, draws] = sweeps;
  const int64_t chains = any_state(states).shape()[0];
  const GibbsAttributes whole{
      chains,    turns, int32_t(machine.categories), uint16_t(machine.layers()), tally, uint8_t(first_parity),
      mean_field};
  Attributes attributes = pack(whole);
  Values inputs;
  std::vector<ResultType> types{{DType::Float64, {chains}}};
  Drawn drawn{states, states};
  SmallVector<size_t, 4> moving;
  for (size_t l = 0; l < machine.layers(); ++l) {
    const Clamp clamp = l < how.clamps.size() ? how.clamps[l] : Clamp();
    const bool frozen = clamp.whole || whole.turns_of(l) == 0;
    const bool is_read = frozen || clamp.mask || !whole.is_turn_of(l, 0) ||
                         (machine.layers() == 1 && !machine.weights.empty());
    attributes.push_back(std::bit_cast<int64_t>(LayerAttributes{int32_t(machine.size(l)), machine.units[l],
                                                                frozen, machine.biases[l].rank() == 2,
                                                                clamp.mask && clamp.mask.rank() == 2}));
    for (const Value& input :
         {machine.biases[l].value(), value_in(how.base, l), is_read ? value_in(states, l) : Value(),
          clamp.mask ? clamp.mask.value() : Value(), value_in(machine.weights, l)})
      inputs.push_back(input);
    if (frozen) continue;
    moving.push_back(l);
    types.resize(types.size() + 2, {machine.dtype(), {chains, machine.size(l)}});
  }
  if (moving.empty()) return drawn;
  inputs.push_back(how.beta.tensor ? how.beta.tensor.value() : Value());
  Arguments arguments = noise_arguments(draws ? turns * chains : 0);
  arguments.push_back({.real = how.beta.number.real()});

  const Values results = record_routine(Routine::Gibbs, attributes, inputs, types, arguments);
  if (tally != Tally::None) drawn.tally = Tensor(results[0]);
  for (size_t i = 0; i < moving.size(); ++i) {
    drawn.states[moving[i]] = Tensor(results[2 * i + 1]);
    drawn.means[moving[i]] = Tensor(results[2 * i + 2]);
  }
  return drawn;
}

/// Ends a stretch of a long call. The stretches share one plan, and Ctrl-C is heard between them.
void end_stretch(Device device) {
  evaluate(device);
  wait_for(device, [](Backend& backend) { backend.synchronize(); });
  host().run_unlocked(host().poll);
}

/// Nothing interrupts a GPU's kernel, so there a long run is cut into stretches of a fraction of a second.
int64_t sweeps_in_a_stretch(const Machine& machine, int64_t chains) {
  constexpr double kMultiplyAdds = 2e11;
  if (machine.device() == kCpu) return INT64_MAX;
  double weights = 0;
  for (const Tensor& matrix : machine.weights) weights += matrix.size();
  return std::clamp(kMultiplyAdds / (weights * std::max<int64_t>(chains, 128)), 1.0, 256.0);
}

Drawn run_sweeps(Sweeps sweeps, PerLayer states, int64_t count) {
  const Tensor schedule = sweeps.tally == Tally::LogWeight ? sweeps.how.beta.tensor : Tensor();
  const int64_t stretch = sweeps_in_a_stretch(sweeps.machine, any_state(states).shape()[0]);
  Drawn drawn{states, std::move(states)};
  for (int64_t done = 0, length; done < count; done += length) {
    length = std::min(stretch, count - done);
    drawn.means.clear();  // Only the last are wanted.
    if (done) end_stretch(sweeps.machine.device());
    if (schedule) sweeps.how.beta = narrow(schedule, 0, done, length + 1);
    const Tensor earlier = drawn.tally;
    drawn = record_turns(sweeps, drawn.states, sweeps.turns_in(length));
    if (schedule && earlier) drawn.tally = drawn.tally + earlier;
  }
  return drawn;
}

void require_count(const char* op, const char* what, int64_t count, int64_t least) {
  if (count < least || count > int64_t{1} << 40)
    fail(ErrorKind::Value, op, ": ", what, " must lie between ", least, " and 2^40, got ", count);
}

int first_parity_of(const char* op, const PerLayer& states) {
  bool missing[2] = {};
  for (size_t l = 0; l < states.size(); ++l) missing[l % 2] |= !states[l];
  require(!missing[0] || !missing[1], op, ": only even layers, or only odd ones, may be left out");
  return missing[1];
}

Tensor checked_betas(const char* op, const Machine& machine, const Tensor& betas) {
  require(betas.rank() == 1 && betas.size() > 0, op, ": expected a vector of betas, got shape ",
          betas.shape());
  return to(to(betas.detach(), machine.device()), machine.dtype());
}

std::vector<Clamp> checked_clamps(const char* op, const Machine& machine, const PerLayer& states,
                                  std::vector<Clamp> clamps) {
  require(clamps.empty() || clamps.size() == states.size(), op, ": expected clamps for ", states.size(),
          " layers, got ", clamps.size());
  for (size_t l = 0; l < clamps.size(); ++l) {
    Tensor& mask = clamps[l].mask;
    require(states[l] || !(clamps[l].whole || mask), op, ": layer ", l, " is clamped, so it needs states");
    if (!mask) continue;
    const Shape shape = mask.shape();
    require(mask.dtype() == DType::Bool && (shape == states[l].shape() || shape == machine.biases[l].shape()),
            op, ": the clamp of layer ", l, " must be bools of shape ", machine.biases[l].shape(), " or ",
            states[l].shape(), ", got ", mask.dtype(), " of shape ", shape);
    require_same_device(op, {states[l], mask});
    if (machine.units[l] != UnitKind::Categorical || mask.size() == 0) continue;
    // To clamp one category of a site is to clamp the site.
    const Tensor sites = reshape(mask, {-1, machine.categories});
    mask = reshape(expand(any(sites, {Axes{1}, true}), sites.shape()), shape);
  }
  return clamps;
}

Drawn respond(const char* op, UnitKind unit, const Tensor& fields, int64_t categories, Tally tally,
              bool draws) {
  require_floating(op, fields);
  require(fields.rank() == 2 && fields.shape()[1] > 0 && fields.shape()[1] <= INT32_MAX, op,
          ": expected fields of shape (rows, units), got ", fields.shape());
  require(unit != UnitKind::Categorical || (categories > 0 && fields.shape()[1] % categories == 0), op, ": ",
          fields.shape()[1], " units do not form sites of ", categories, " categories");
  const Tensor wide = widened(fields.detach());
  return record_turns({.machine = {{unit}, {wide}, {}, categories}, .tally = tally, .draws = draws}, {wide},
                      1);
}

}  // namespace

Drawn sample(const Machine& machine, const PerLayer& given, int64_t sweeps, const Sampling& how) {
  constexpr const char* op = "sample";
  machine.check(op);
  require_count(op, "sweeps", sweeps, 0);
  const PerLayer states = machine.checked_states(op, given);
  Sampling checked{how.beta, machine.checked_vectors(op, "base", how.base),
                   checked_clamps(op, machine, states, how.clamps)};
  if (Tensor& betas = checked.beta.tensor) {
    const Shape chains{any_state(states).shape()[0]};
    require(betas.rank() == 0 || betas.shape() == chains, op, ": expected one beta for each of ", chains[0],
            " chains, got shape ", betas.shape());
    betas = expand(to(to(betas.detach(), machine.device()), machine.dtype()), chains);
  } else {
    const double beta = how.beta.number.real();
    const bool may_be_zero = !how.base.empty() || std::ranges::none_of(machine.units, is_quadratic);
    if (!std::isfinite(beta) || beta < 0 || (beta == 0 && !may_be_zero))
      fail(ErrorKind::Value, op, ": beta must be finite and ", may_be_zero ? "not negative" : "positive",
           ", got ", beta);
  }
  return run_sweeps({machine, first_parity_of(op, states), std::move(checked)}, states, sweeps);
}

Drawn conditional(const Machine& machine, const PerLayer& given) {
  constexpr const char* op = "conditional";
  machine.check(op);
  const PerLayer states = machine.checked_states(op, given);
  Sweeps sweeps{machine, first_parity_of(op, states)};
  for (const Tensor& state : states) sweeps.how.clamps.push_back({bool(state)});
  return record_turns(sweeps, states, 1);
}

PerLayer mean_field(const Machine& machine, const PerLayer& given, int64_t sweeps,
                    const std::vector<Clamp>& clamps) {
  constexpr const char* op = "mean_field";
  machine.check(op);
  require_count(op, "sweeps", sweeps, 0);
  const PerLayer states = machine.checked_states(op, given);
  const Sampling how{.clamps = checked_clamps(op, machine, states, clamps)};
  return run_sweeps({machine, first_parity_of(op, states), how, Tally::None, true, false}, states, sweeps)
      .states;
}

Drawn temper(const Machine& machine, const PerLayer& given, const Tensor& given_betas, int64_t rounds,
             int64_t sweeps, const PerLayer& base) {
  constexpr const char* op = "temper";
  constexpr int64_t kRoundsInAStretch = 64;
  machine.check(op);
  require_count(op, "rounds", rounds, 1);
  require_count(op, "sweeps", sweeps, 1);
  PerLayer states = machine.checked_states(op, given, 2);
  const Tensor betas = checked_betas(op, machine, given_betas);
  const int64_t ladders = any_state(states).shape()[0], rungs = any_state(states).shape()[1];
  require(betas.size() == rungs && ladders > 0 && rungs <= INT32_MAX, op, ": ", betas.size(),
          " betas need at least one ladder of as many rungs, got states of shape ",
          any_state(states).shape());
  const Sampling how{flatten(expand(betas, {ladders, rungs})), machine.checked_vectors(op, "base", base)};
  const Sweeps moves{machine, first_parity_of(op, states), how, Tally::Harmony};
  const int64_t stretch =
      std::clamp<int64_t>(sweeps_in_a_stretch(machine, ladders * rungs) / sweeps, 1, kRoundsInAStretch);

  Tensor swaps;
  for (int64_t round = 0; round < rounds; ++round) {
    if (round > 0 && round % stretch == 0) end_stretch(machine.device());
    for (Tensor& state : states) state = state ? flatten(state, 0, 1) : state;
    const Drawn drawn = run_sweeps(moves, std::move(states), sweeps);
    const Values exchanged = record_routine(
        Routine::Exchange, pack(ExchangeAttributes{ladders, rungs}), {betas.value(), drawn.tally.value()},
        {{DType::Int64, {ladders, rungs, 1}}, {machine.dtype(), {ladders, rungs - 1}}},
        noise_arguments(ladders));
    states = drawn.states;
    for (size_t l = 0; l < states.size(); ++l) {
      const Shape shape{ladders, rungs, machine.size(l)};
      states[l] = take(reshape(states[l], shape), 1, Tensor(exchanged[0]), shape);
    }
    swaps = swaps ? swaps + Tensor(exchanged[1]) : Tensor(exchanged[1]);
  }
  return {states, {}, mean(swaps, {Axes{0}}) / rounds};
}

Drawn anneal(const Machine& machine, const PerLayer& given, const Tensor& given_betas, const PerLayer& base) {
  constexpr const char* op = "anneal";
  machine.check(op);
  const PerLayer states = machine.checked_states(op, given);
  const Tensor betas = checked_betas(op, machine, given_betas);
  require(betas.size() > 1, op, ": expected at least two betas");
  require(!base.empty(), op, ": expected the biases of a base");
  const Sampling how{betas, machine.checked_vectors(op, "base", base)};
  return run_sweeps({machine, first_parity_of(op, states), how, Tally::LogWeight}, states, betas.size() - 1);
}

Tensor unit_sample(UnitKind unit, const Tensor& fields, int64_t categories) {
  return respond("unit_sample", unit, fields, categories, Tally::None, true).states[0];
}

Tensor unit_mean(UnitKind unit, const Tensor& fields, int64_t categories) {
  return respond("unit_mean", unit, fields, categories, Tally::None, false).means[0];
}

Tensor unit_log_partition(UnitKind unit, const Tensor& fields, int64_t categories) {
  constexpr const char* op = "unit_log_partition";
  const Tensor total = respond(op, unit, fields, categories, Tally::LogPartition, false).tally;
  return track(op, cast(total.value(), arithmetic_type(fields.dtype())), {fields}, {fields},
               [=](const Backward& b, size_t) {
                 require(!grad_enabled(), op, " has no second derivative");
                 return unit_mean(unit, b.saved(0), categories) * unsqueeze(b.grad(), 1);
               });
}

}  // namespace fl::ops
