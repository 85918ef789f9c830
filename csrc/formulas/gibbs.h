// What Gibbs sampling does alike on every device: its turns, noise, temperatures and exchanges.
#pragma once

#include "formulas/random.h"
#include "formulas/units.h"

namespace fl {

/// A number that is kept for each chain.
enum class Tally : unsigned char {
  None,
  Harmony,       ///< Of the last state. See `formulas::harmony`.
  LogPartition,  ///< The logarithm of the total weight of the units that the only turn draws.
  /// Annealing. Sweep k adds the logarithm of the state's weight at `betas[k + 1]` over that at `betas[k]`,
  /// with the layers of its first turn summed out, and then draws at `betas[k + 1]`.
  LogWeight,
};

struct GibbsAttributes {
  long long chains, turns;
  int categories;  ///< The units of a categorical site.
  unsigned short layer_count;
  Tally tally;
  unsigned char first_parity : 4;
  unsigned char mean_field : 4;  ///< If 1, each unit takes its mean instead of a draw.

  /// Whether the layer is drawn in the given turn, unless it is frozen.
  FUSELET_FORMULA bool is_turn_of(int layer, long long turn) const {
    return layer_count == 1 || ((layer + turn) & 1) == first_parity;
  }
  /// In how many turns that is so.
  FUSELET_FORMULA long long turns_of(int layer) const {
    return layer_count == 1 ? turns : (turns + is_turn_of(layer, 0)) / 2;
  }
  /// Whether the layers that this turn draws are not drawn again.
  FUSELET_FORMULA bool is_last(long long turn) const { return turn + (layer_count > 1 ? 2 : 1) >= turns; }
  /// Whether this turn of a stack of layers adds to the tally.
  FUSELET_FORMULA bool weighs(long long turn) const { return tally == Tally::LogWeight && turn % 2 == 0; }
  FUSELET_FORMULA bool measures(long long turn) const { return tally == Tally::Harmony && turn == turns - 1; }
};

struct LayerAttributes {
  int size;
  UnitKind unit;
  bool frozen;  ///< It is never drawn, and has no results.
  bool bias_for_each_chain, clamp_for_each_chain;
};

/// Side 0 of a layer is the layer below, and side 1 the layer above.
FUSELET_FORMULA constexpr int neighbour(int layer, int side) { return layer + 2 * side - 1; }

}  // namespace fl

namespace fl::formulas {

/// After so many sweeps of adding changes to a field, it is summed anew, which bounds its rounding error.
inline constexpr int kSweepsBetweenSums = 32;

/// The noise of one chain in one turn. A Philox counter gives a key, and a hash of the key and a unit's
/// number gives that unit's noise, at a fifth of Philox's cost.
struct Noise {
  Words<unsigned> key;

  /// In (0, 1], in steps of 2^-31 near 0. `Word` is `unsigned` or a CPU vector of them.
  template <class Word>
  FUSELET_FORMULA auto uniform(Word unit) const {
    Word x = unit * 0x9E3779B9u + key.word[0];
    x = (x ^ x >> 16) * 0x21F0AAADu + key.word[1];
    x = (x ^ x >> 15) * 0x735A2D97u + key.word[2];
    return WordMath<Word>::to_float(x >> 1) * 0x1p-31f + 0x1p-32f;
  }
};

/// An inverse temperature, as a layer feels it. With a base, the energy is beta E + (1 - beta) E_base.
/// Without, it is beta E, which also narrows quadratic units: those are drawn at their usual width, from a
/// field scaled to match, and then multiplied by `spread`.
template <class T>
struct Tempering {
  T gain, base_gain, spread;

  FUSELET_FORMULA static Tempering of(T beta, bool has_base, bool quadratic) {
    if (has_base || !quadratic) return {beta, 1 - beta, 1};
    const T root = Math<T>::sqrt(beta);
    return {root, 0, 1 / root};
  }

  /// `pull` is the bias plus the input from other units, and `base` is zero if there is none.
  template <class V>
  FUSELET_FORMULA V field(V pull, V base) const {
    return gain * pull + base_gain * base;
  }
};

/// A unit's share in the harmony: the part of the log-probability that beta multiplies. `pull` is its bias,
/// less the base's, plus the input that is counted with this unit.
template <class T>
FUSELET_FORMULA T harmony(T x, T pull, bool narrows) {
  return x == 0 ? T{} : x * (narrows ? pull - x / 2 : pull);
}

/// Offers each pair of neighbouring rungs of a ladder to exchange their states: the even pairs, and then the
/// odd ones. Rung t is to take the state of rung `order[t]`. `swapped` has a 0 or 1 for each pair.
template <class T, class Index>
FUSELET_FORMULA void exchange(const T* betas, const double* harmonies, int rungs, Noise noise, Index* order,
                              T* swapped) {
  for (int t = 0; t < rungs; ++t) order[t] = t;
  for (int parity = 0; parity < 2; ++parity) {
    for (int t = parity; t + 1 < rungs; t += 2) {
      const Index a = order[t], b = order[t + 1];
      const double gain = (double(betas[t]) - betas[t + 1]) * (harmonies[b] - harmonies[a]);
      const bool accepted = Math<float>::log(noise.uniform(unsigned(t))) <= gain;
      order[t] = accepted ? b : a;
      order[t + 1] = accepted ? a : b;
      if (swapped) swapped[t] = accepted;
    }
  }
}

}  // namespace fl::formulas
