// The ops under `fuselet.boltzmann`.
#include "ops/boltzmann.h"

#include "bindings/api.h"

namespace fl::bindings {
namespace {

using ops::Machine;
using ops::PerLayer;
using GivenStates = std::vector<MaybeTensor>;
using GivenVectors = std::optional<PerLayer>;
using GivenClamps = std::optional<std::vector<py::object>>;

PerLayer states_of(const GivenStates& given) {
  PerLayer states;
  for (const MaybeTensor& state : given) states.push_back(or_null(state));
  return states;
}

std::vector<ops::Clamp> clamps_of(const GivenClamps& given) {
  std::vector<ops::Clamp> clamps;
  for (const py::object& clamp : given.value_or(std::vector<py::object>())) {
    if (clamp.is_none() || PyBool_Check(clamp.ptr()))
      clamps.push_back({clamp.ptr() == Py_True});
    else
      clamps.push_back({false, expect<Tensor>(clamp, "clamp", "None, True or a tensor of bools")});
  }
  return clamps;
}

Machine make_machine(const std::vector<std::string>& units, PerLayer biases, PerLayer weights,
                     int64_t categories) {
  Machine machine{{}, std::move(biases), std::move(weights), categories};
  for (const std::string& name : units) machine.units.push_back(ops::unit_named(name));
  machine.check("Machine");
  return machine;
}

void bind_machine(Api& api) {
  py::class_<Machine>(api.module, "Machine")
      .def(py::init(&make_machine), "units"_a, "biases"_a, "weights"_a, "categories"_a = 1)
      .def(
          "sample",
          [](const Machine& self, const GivenStates& states, int64_t sweeps,
             const std::optional<ops::Operand>& beta, const GivenVectors& base, const GivenClamps& clamp) {
            const ops::Drawn drawn =
                ops::sample(self, states_of(states), sweeps,
                            {beta.value_or(1.0), base.value_or(PerLayer()), clamps_of(clamp)});
            return std::pair(drawn.states, drawn.means);
          },
          "states"_a, "sweeps"_a, py::kw_only(), "beta"_a = py::none(), "base"_a = py::none(),
          "clamp"_a = py::none())
      .def(
          "conditional",
          [](const Machine& self, const GivenStates& states) {
            const ops::Drawn drawn = ops::conditional(self, states_of(states));
            return std::pair(drawn.states, drawn.means);
          },
          "states"_a)
      .def(
          "mean_field",
          [](const Machine& self, const GivenStates& states, int64_t sweeps, const GivenClamps& clamp) {
            return ops::mean_field(self, states_of(states), sweeps, clamps_of(clamp));
          },
          "states"_a, "sweeps"_a, py::kw_only(), "clamp"_a = py::none())
      .def(
          "temper",
          [](const Machine& self, const GivenStates& states, const Tensor& betas, int64_t rounds,
             int64_t sweeps, const GivenVectors& base) {
            const ops::Drawn drawn =
                ops::temper(self, states_of(states), betas, rounds, sweeps, base.value_or(PerLayer()));
            return std::pair(drawn.states, drawn.tally);
          },
          "states"_a, "betas"_a, "rounds"_a, "sweeps"_a = 1, py::kw_only(), "base"_a = py::none())
      .def(
          "anneal",
          [](const Machine& self, const GivenStates& states, const Tensor& betas, const PerLayer& base) {
            const ops::Drawn drawn = ops::anneal(self, states_of(states), betas, base);
            return std::pair(drawn.states, drawn.tally);
          },
          "states"_a, "betas"_a, "base"_a)
      .def(
          "gradients",
          [](const Machine& self, const PerLayer& positive, const PerLayer& negative,
             const GivenVectors& offsets, const MaybeTensor& sample_weights,
             const MaybeTensor& negative_weights) {
            const auto [weights, biases] =
                ops::gradients(self, {positive, or_null(sample_weights)},
                               {negative, or_null(negative_weights)}, offsets.value_or(PerLayer()));
            return std::pair(weights, biases);
          },
          "positive"_a, "negative"_a, py::kw_only(), "offsets"_a = py::none(),
          "sample_weights"_a = py::none(), "negative_weights"_a = py::none());
}

}  // namespace

void bind_boltzmann(Api& api) {
  bind_machine(api);
  const auto bind = [&](const char* name, Tensor (*op)(UnitKind, const Tensor&, int64_t)) {
    api.function(
        name,
        [op](std::string_view units, const Tensor& fields, int64_t categories) {
          return op(ops::unit_named(units), fields, categories);
        },
        "units"_a, "fields"_a, "categories"_a = 1);
  };
  bind("unit_sample", ops::unit_sample);
  bind("unit_mean", ops::unit_mean);
  bind("unit_log_partition", ops::unit_log_partition);
}

}  // namespace fl::bindings
