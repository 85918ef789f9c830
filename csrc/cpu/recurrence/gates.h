// `formulas::open_gate` in two thirds of the instructions. A gate has no use for the limits of the range or
// for the sign of zero, which the general functions spend the rest on. NaN passes.
#pragma once

#include "cpu/matmul/tile.h"
#include "cpu/vector_math.h"
#include "formulas/recurrent.h"

namespace fl::cpu::FUSELET_ISA {

template <class T>
FUSELET_INLINE Vec<T> open_gate(int gate, Vec<T> sum) {
  using P = Precision<T>;
  using Limits = std::numeric_limits<T>;
  // Adding it rounds to a whole number, and leaves the biased exponent of that power of two in the low bits.
  constexpr T kRounder = T(1.5) / Limits::epsilon() + (Limits::max_exponent - 1);
  constexpr T kLimit = -P::kLeastExponent;
  const bool is_tanh = gate == 2;

  // e^x = power (1 + excess)
  const Vec<T> x = smaller(splat(kLimit), larger(splat(-kLimit), is_tanh ? sum + sum : -sum));
  const Vec<T> rounded = x * T(1.4426950408889634) + kRounder, twos = rounded - kRounder;
  const Vec<T> r = x - twos * P::kLn2High - twos * P::kLn2Low, excess = r + P::exp_curve(r);
  const Vec<T> power = (Vec<T>)((typename P::Bits)rounded << (Limits::digits - 1));
  if (!is_tanh) return 1 / (power * excess + (power + 1));
  const Vec<T> grown = power * excess + (power - 1);
  return grown / (grown + 2);
}

}  // namespace fl::cpu::FUSELET_ISA
