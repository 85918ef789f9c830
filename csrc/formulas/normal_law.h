// The tail and the quantiles of the standard normal law. `T` is float, double or a CPU vector of floats.
#pragma once

#include "formulas/primitives.h"

namespace fl::formulas {

/// first + x * (rest[0] + x * (rest[1] + ...))
template <class T, class Number, class... Rest>
FUSELET_FORMULA T horner(T x, Number first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return first - T{};
  else
    return horner(x, rest...) * x + first;
}

/// A constant to the precision of `T`'s elements.
template <class T>
FUSELET_FORMULA constexpr auto constant_for(double value) {
  if constexpr (sizeof(T) == sizeof(double))
    return value;
  else
    return float(value);
}

/// Mills's ratio, P(z > t) over the density at t, for t >= 0. The polynomials are Chebyshev fits.
template <class T>
FUSELET_FORMULA T mills_ratio(T t) {
  const T inverse = 1 / (t + 4), s = 1 - 8 * inverse;
  if constexpr (sizeof(T) == sizeof(double)) {
    return inverse * horner(s, 1.89321906330848, -1.52377091081992, 0.970409554868164, -0.467540963002696,
                            0.151391762290792, -0.0189004507692655, -0.00872229494100556, 0.00408785477423933,
                            3.34241932305201e-4, -5.7926440306598e-4, -4.77050859791607e-6,
                            8.80798224435794e-5, 1.75826783592252e-6, -1.48110551181137e-5,
                            -1.50483389969383e-6, 2.52795601474538e-6, 5.89452701658508e-7,
                            -3.69534018848153e-7, -1.42196222886169e-7, 3.24003897927498e-8,
                            1.69904483059542e-8);
  } else {
    return inverse * horner(s, 1.89321906f, -1.52377031f, 0.970409961f, -0.467553127f, 0.151388556f,
                            -0.0188303716f, -0.00871346073f, 0.00391983246f, 3.24171409e-4f, -3.94344188e-4f);
  }
}

/// The z that is exceeded with probability p, for p from 1e-20 to 1, to single precision. It is 1 - 2 p times
/// a smooth function of -log(4 p (1 - p)), to which the fraction is a minimax fit.
template <class T>
FUSELET_FORMULA T normal_exceeded(T p) {
  const T rest = p < 1 ? 1 - p : 0x1p-26f - T{}, w = -Math<T>::log(4 * p * rest);
  return (rest - p) *
         horner(w, 1.25331409f, 0.460670851f, 0.0970314077f, 0.0138956309f, 0.00134257446f, 8.33220642e-5f,
                5.93666922e-7f) /
         horner(w, 1.f, 0.105761641f, 0.036704428f, 0.00272649291f, 3.08600911e-4f, 6.7763146e-6f,
                1.09794152e-8f);
}

}  // namespace fl::formulas
