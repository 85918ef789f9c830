// Sweeps, annealing and the gradient of a binary RBM. The reference draws the same noise, one unit at a time.
#include "graph/routines/gibbs.h"

#include <array>
#include <cmath>
#include <memory>

#include "core/error.h"
#include "graph/operation.h"
#include "trial.h"

namespace fl::bench {
namespace {

constexpr DType kFloat = DType::Float32;
constexpr int64_t kSeed = 7, kCounter = 64;

struct Rbm {
  int64_t chains, sweeps;
  std::array<int, 2> sizes;
  bool anneals;
};

/// In (0, 1].
double scattered(int64_t i) { return formulas::Noise{formulas::philox(1, i)}.uniform(0u); }

// Sums of these are exact, and as with digits, about one visible unit in six is on.
double weight_at(int64_t i) { return std::round(48 * scattered(i) - 24) / 64; }
double bias_of(int layer) { return layer == 0 ? -3.5 : 0; }
double beta_at(const Rbm& rbm, int64_t stage) { return rbm.anneals ? float(stage) / rbm.sweeps : 1; }

struct Outcome {
  std::vector<double> states[2];
  double log_weight = 0;
};

/// Starts from hidden units that are all off. The base has the model's own biases.
Outcome replay(const Rbm& rbm, const std::vector<double>& weights, int64_t chain) {
  Outcome outcome{{std::vector<double>(rbm.sizes[0]), std::vector<double>(rbm.sizes[1])}};
  for (int64_t turn = 0; turn < 2 * rbm.sweeps; ++turn) {
    const int l = turn % 2;
    const formulas::Noise noise{formulas::philox(kSeed, kCounter + turn * rbm.chains + chain)};
    std::vector<double> inputs(rbm.sizes[l]);
    for (int k = 0; k < rbm.sizes[1 - l]; ++k)
      for (int i = 0; outcome.states[1 - l][k] != 0 && i < rbm.sizes[l]; ++i)
        inputs[i] += weights[l ? k * rbm.sizes[1] + i : i * rbm.sizes[1] + k];
    for (int i = 0; i < rbm.sizes[l]; ++i) {
      const auto odds = [&](int64_t stage) { return std::exp(bias_of(l) + beta_at(rbm, stage) * inputs[i]); };
      const double now = odds(turn / 2 + 1);
      if (l == 0 && rbm.anneals) outcome.log_weight += std::log((1 + now) / (1 + odds(turn / 2)));
      outcome.states[l][i] = noise.uniform(unsigned(l * rbm.sizes[0] + i)) <= now / (1 + now);
    }
  }
  return outcome;
}

void set_up_sweeps(Trial& trial, const Rbm& rbm) {
  const auto [visible, hidden] = rbm.sizes;
  std::vector<double> weights(visible * hidden);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = weight_at(i);
  const auto outcomes = std::make_shared<std::vector<Outcome>>();
  for (int64_t chain = 0; chain < rbm.chains; ++chain) outcomes->push_back(replay(rbm, weights, chain));

  const Tally tally = rbm.anneals ? Tally::LogWeight : Tally::None;
  RoutineStep step{Routine::Gibbs, kFloat, pack(GibbsAttributes{rbm.chains, 2 * rbm.sweeps, 1, 2, tally})};
  step.results = {
      trial.output(DType::Float64, rbm.chains, [=](int64_t i) { return (*outcomes)[i].log_weight; })};
  for (int l = 0; l < 2; ++l) {
    const int size = rbm.sizes[l];
    step.attributes.push_back(std::bit_cast<int64_t>(LayerAttributes{size, UnitKind::Bernoulli}));
    const SlotId bias = trial.input(kFloat, size, [=](int64_t) { return bias_of(l); });
    step.inputs.insert(step.inputs.end(),
                       {bias, rbm.anneals ? bias : kNoSlot,
                        l ? trial.input(kFloat, rbm.chains * size, [](int64_t) { return 0; }) : kNoSlot,
                        kNoSlot, l ? kNoSlot : trial.input(kFloat, weights.size(), weight_at)});
    step.results.push_back(trial.output(
        kFloat, rbm.chains * size, [=](int64_t i) { return (*outcomes)[i / size].states[l][i % size]; }));
    step.results.push_back(kNoSlot);
  }
  step.inputs.push_back(rbm.anneals
                            ? trial.input(kFloat, rbm.sweeps + 1, [&](int64_t i) { return beta_at(rbm, i); })
                            : kNoSlot);
  step.first_argument = trial.argument({.integer = kSeed});
  trial.argument({.integer = kCounter});
  trial.argument({.real = 1});
  trial.flops = 4.0 * rbm.chains * rbm.sweeps * visible * hidden;
  trial.tolerance = 2e-5;
  trial.compile(step);
}

void set_up_statistics(Trial& trial, int64_t rows, int64_t visible, int64_t hidden) {
  std::array<SlotId, 2> x, y;
  for (int phase = 0; phase < 2; ++phase) {
    x[phase] =
        trial.input(kFloat, rows * visible, [=](int64_t i) { return scattered(2 * i + phase) < 0.15; });
    y[phase] = trial.input(kFloat, rows * hidden);
  }
  const SlotId dw = trial.output(kFloat, visible * hidden, [=, &trial](int64_t i) {
    return sum_of(2 * rows, [&](int64_t r) {
      const int64_t phase = r / rows, row = r % rows;
      return (2.0 * phase - 1) / rows * trial.at(x[phase], row * visible + i / hidden) *
             trial.at(y[phase], row * hidden + i % hidden);
    });
  });
  trial.flops = 4.0 * rows * visible * hidden;
  trial.tolerance = 1e-5;
  trial.compile(RoutineStep{Routine::Statistics,
                            kFloat,
                            pack(StatisticsAttributes{{rows, rows}, visible, hidden, 1}),
                            {x[0], y[0], kNoSlot, x[1], y[1], kNoSlot, kNoSlot, kNoSlot},
                            {dw, kNoSlot, kNoSlot}});
}

void add_rbm(std::vector<Case>& cases, int64_t chains, int visible, int hidden, int64_t sweeps) {
  const std::string shape = text(chains, "*", visible, "x", hidden);
  for (const Rbm& rbm : {Rbm{chains, 1, {visible, hidden}, false},
                         {chains, sweeps, {visible, hidden}, false},
                         {chains, sweeps, {visible, hidden}, true}})
    cases.push_back({text("gibbs ", rbm.anneals ? "ais" : "pcd", rbm.sweeps, " ", shape),
                     [=](Trial& trial) { set_up_sweeps(trial, rbm); }});
  cases.push_back({"gibbs statistics " + shape,
                   [=](Trial& trial) { set_up_statistics(trial, chains, visible, hidden); }});
}

}  // namespace

void add_gibbs_cases(Cases& cases) {
  add_rbm(cases.timed, 100, 784, 500, 25);
  add_rbm(cases.timed, 10, 784, 256, 25);
  add_rbm(cases.awkward, 3, 77, 6, 40);
  add_rbm(cases.awkward, 131, 33, 130, 3);
  add_rbm(cases.awkward, 9, 1301, 70, 2);
}

}  // namespace fl::bench
