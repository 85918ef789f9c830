// Sampling and learning in Boltzmann machines. None of it goes on the tape, except `unit_log_partition`.
#pragma once

#include <string_view>
#include <vector>

#include "graph/routines/gibbs.h"
#include "ops/operand.h"

namespace fl::ops {

/// One for each layer, where some may be null. An empty list stands for one that is not given.
using PerLayer = std::vector<Tensor>;

UnitKind unit_named(std::string_view name);

/// Layers with weights between each and the next, or a lone layer with weights among its own units. It holds
/// the tensors themselves, so it sees their updates. docs/gibbs.md gives its energy.
struct Machine {
  /// Raises unless the parts fit together.
  void check(const char* op) const;
  /// The states in the machine's type. Raises unless each is null or has the shape (leading..., units), where
  /// the leading sizes are `leading_rank` and the same for all.
  PerLayer checked_states(const char* op, PerLayer states, size_t leading_rank = 1) const;
  /// Likewise for one value for each unit. The list may be empty.
  PerLayer checked_vectors(const char* op, const char* what, PerLayer vectors) const;

  size_t layers() const { return units.size(); }
  int64_t size(size_t layer) const { return biases[layer].shape().back(); }
  DType dtype() const { return biases[0].dtype(); }
  Device device() const { return biases[0].device(); }

  std::vector<UnitKind> units;
  PerLayer biases, weights;
  int64_t categories = 1;
};

/// The units of a layer that keep their values: all of them, or those of a mask, or none.
struct Clamp {
  bool whole = false;
  Tensor mask;
};

struct Drawn {
  PerLayer states;
  PerLayer means;  ///< At each layer's last draw.
  Tensor tally;
};

// gibbs.cpp. Each sweep starts with the layers whose states are null, or else with the even ones.

struct Sampling {
  Operand beta = 1.0;
  PerLayer base;
  std::vector<Clamp> clamps;
};

Drawn sample(const Machine& machine, const PerLayer& states, int64_t sweeps, const Sampling& how);
/// Draws the null layers, given the others.
Drawn conditional(const Machine& machine, const PerLayer& states);
PerLayer mean_field(const Machine& machine, const PerLayer& states, int64_t sweeps,
                    const std::vector<Clamp>& clamps);
/// States are (ladders, rungs, units). The tally is the share of each pair's exchanges that was accepted.
Drawn temper(const Machine& machine, const PerLayer& states, const Tensor& betas, int64_t rounds,
             int64_t sweeps, const PerLayer& base);
/// The tally is each chain's log importance weight.
Drawn anneal(const Machine& machine, const PerLayer& states, const Tensor& betas, const PerLayer& base);

/// For fields of shape (rows, units).
Tensor unit_sample(UnitKind unit, const Tensor& fields, int64_t categories);
Tensor unit_mean(UnitKind unit, const Tensor& fields, int64_t categories);
/// One for each row.
Tensor unit_log_partition(UnitKind unit, const Tensor& fields, int64_t categories);

// gibbs_gradients.cpp

/// States or means, and optionally a weight for each of their rows.
struct Phase {
  PerLayer states;
  Tensor weights;
};

struct MachineGradients {
  PerLayer weights, biases;
};

/// Of the negative log-likelihood, centered if there are offsets.
MachineGradients gradients(const Machine& machine, const Phase& data, const Phase& model,
                           const PerLayer& offsets);

}  // namespace fl::ops
