// The routines of Boltzmann machines. All are float32 or float64.
#pragma once

#include <bit>

#include "formulas/gibbs.h"
#include "graph/routines.h"

namespace fl {

struct GibbsLayer : LayerAttributes {
  SlotId bias, base;
  SlotId state;    ///< [chains, size]. Left out if nothing reads it before it is drawn.
  SlotId clamp;    ///< Bools, true for the units that keep their values. Optional.
  SlotId weights;  ///< [size, the next layer's size], or [size, size] for a lone layer.
  SlotId new_state = kNoSlot, mean = kNoSlot;
  unsigned first_unit = 0;  ///< Units are numbered through all the layers.
};

/// `Routine::Gibbs`. A turn draws every second layer given the others. If there is one layer and it has
/// weights, which are symmetric with a zero diagonal, a turn draws its units one after another.
///
/// Attributes: `GibbsAttributes`, then `LayerAttributes` for each layer.
/// Inputs: each layer's bias, base, state, clamp and weights; then `betas`.
/// Results: the tally, float64[chains]; then, for each layer that is not frozen, its new state and its mean
/// at its last draw.
/// Arguments: seed, counter, beta. Turn t of chain c takes its noise from `counter + t chains + c`.
struct GibbsStep : GibbsAttributes {
  explicit GibbsStep(const RoutineStep& step)
      : GibbsAttributes(step.attributes_as<GibbsAttributes>()),
        dtype(step.dtype),
        betas(step.inputs.back()),
        tallies(step.results[0]),
        seed(step.first_argument),
        counter(seed + 1),
        beta(seed + 2) {
    const int64_t* words = step.attributes.end() - layer_count;
    const SlotId *in = step.inputs.data(), *out = step.results.data() + 1;
    for (int l = 0; l < layer_count; ++l, in += 5) {
      GibbsLayer layer{std::bit_cast<LayerAttributes>(words[l]), in[0], in[1], in[2], in[3], in[4]};
      if (!layer.frozen) layer.new_state = *out++, layer.mean = *out++;
      if (l > 0) layer.first_unit = layers.back().first_unit + layers.back().size;
      layers.push_back(layer);
    }
  }

  bool is_single_site() const { return layer_count == 1 && layers[0].weights != kNoSlot; }
  int64_t weight_count() const {
    int64_t count = is_single_site() ? int64_t{layers[0].size} * layers[0].size : 0;
    for (int l = 1; l < layer_count; ++l) count += int64_t{layers[l - 1].size} * layers[l].size;
    return count;
  }
  int64_t unit_count() const { return int64_t{layers.back().first_unit} + layers.back().size; }
  /// Whether layer `to` is ever drawn from layer `from`, which may be past either end.
  bool feeds(int from, int to) const { return from >= 0 && from < layer_count && !layers[to].frozen; }

  DType dtype;
  std::vector<GibbsLayer> layers;
  SlotId betas;  ///< One for each chain, or annealing's schedule. Without it, `beta` holds.
  SlotId tallies;
  ArgumentId seed, counter, beta;
};

/// `Routine::Exchange`: `formulas::exchange` for each ladder, with noise from `counter + ladder`.
///
/// Inputs: betas[rungs], float64 harmonies[ladders, rungs].
/// Results: int64 order[ladders, rungs], swapped[ladders, rungs - 1]. Arguments: seed, counter.
struct ExchangeAttributes {
  int64_t ladders, rungs;
};

struct StatisticsAttributes {
  int64_t rows[2];  ///< Of the data, and of the model.
  int64_t x_size, y_size;
  int64_t x_moments;  ///< If 0, `dx` leaves out its first term, which another pair of layers has given.
};

/// `Routine::Statistics`: the centered gradient of the negative log-likelihood for a pair of layers. Row r
/// has a share w[r] of its phase, which counts negative for the data. With offsets m and n,
///
///   dw = sum_r w[r] (x[r] - m) (y[r] - n)^T
///   dx = sum_r w[r] x[r] - dw n
///   dy = sum_r w[r] y[r] - dw^T m
///
/// Inputs: x, y and the shares of the data; those of the model; m and n. Shares sum to 1, and are equal if
/// left out. Offsets are zero if both are left out. Results: dw, dx, dy.
struct StatisticsStep : StatisticsAttributes {
  explicit StatisticsStep(const RoutineStep& step)
      : StatisticsAttributes(step.attributes_as<StatisticsAttributes>()),
        dtype(step.dtype),
        x{step.inputs[0], step.inputs[3]},
        y{step.inputs[1], step.inputs[4]},
        shares{step.inputs[2], step.inputs[5]},
        x_offsets(step.inputs[6]),
        y_offsets(step.inputs[7]),
        dw(step.results[0]),
        dx(step.results[1]),
        dy(step.results[2]) {}

  DType dtype;
  SlotId x[2], y[2], shares[2], x_offsets, y_offsets, dw, dx, dy;
};

}  // namespace fl
