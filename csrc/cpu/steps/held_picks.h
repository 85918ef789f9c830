// Applies a sparse matrix along each axis in one sweep, where every output vector draws on only a few
// neighbouring vectors of each input line. Those are blended in registers, and the picks permute the blend.
#pragma once

#include <limits>

#include "cpu/steps/picks.h"
#include "graph/routines/resample.h"

namespace fl::cpu::FUSELET_ISA {

// A rule is how an output combines its sources. `is_new` is false in lanes that repeat a source or have none.

template <class T>
struct WeightedSum {
  static constexpr T kIdentity = 0;
  static bool passes(T weight) { return weight == 1; }
  static Vec<T> first(auto weight, Vec<T> value) { return weight * value; }
  static Vec<T> add(Vec<T> total, auto weight, Vec<T> value) { return total + weight * value; }
  static Vec<T> only(Vec<T> value, MaskOf<Vec<T>> is_new) { return (Vec<T>)((MaskOf<Vec<T>>)value & is_new); }
};

/// Without winners, the order of the taps does not matter, nor do repeats.
struct Largest {
  using V = Vec<float>;
  static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
  static bool passes(float) { return true; }
  static V first(auto, V value) { return value; }
  /// A NaN sets all bits, and then no comparison replaces it.
  static V add(V best, auto, V next) { return (V)((MaskOf<V>)(next > best ? next : best) | (next != next)); }
  static V only(V value, MaskOf<V>) { return value; }
};

/// Images go this many at a time, or a divisor of it.
inline constexpr int kAbreast = 4;
/// Of each input line, for one output vector.
inline constexpr int kMostHeld = 4;

/// Writes the picks' elements of some lines, in the first of the images. Returns how many, which may be none.
template <class Rule>
int64_t blend_in_registers(const Picks<float>& picks, const SparseMatrix<float>& matrices,
                           const ResampleAttributes& sizes, Range images, Range lines, const float* x,
                           float* y);

}  // namespace fl::cpu::FUSELET_ISA
