// The units of a Boltzmann machine. Given its field f, a unit takes the value x with a weight of exp(f x), or
// of exp(f x - x^2 / 2) if it is `kQuadratic`.
//
// A new kind is a row in the table and a struct like these. `T` is float, double or a CPU vector of floats,
// so they choose with `?:` and never with `if`. `draw` is given a uniform number in (0, 1].
#pragma once

#include "formulas/normal_law.h"

// X(its struct, its name in Python)
#define FUSELET_UNITS(X)     \
  X(Bernoulli, "bernoulli")  \
  X(Spin, "spin")            \
  X(Gaussian, "gaussian")    \
  X(RectifiedLinear, "relu") \
  X(Categorical, "categorical")

namespace fl::formulas {

/// The total weight of a unit's values is exp(exponent) factor. The factor is of modest size, so that many
/// can share one logarithm.
template <class T>
struct Partition {
  T exponent, factor;
};

/// 0 or 1.
struct Bernoulli {
  static constexpr bool kQuadratic = false, kDiscrete = true;

  template <class T>
  FUSELET_FORMULA static T draw(T field, T uniform) {
    return uniform * Math<T>::exp(-field) + uniform <= 1 ? 1 - T{} : T{};
  }
  template <class T>
  FUSELET_FORMULA static T mean(T field) {
    return 1 / (1 + Math<T>::exp(-field));
  }
  template <class T>
  FUSELET_FORMULA static Partition<T> partition(T field) {
    return {field < 0 ? T{} : field, 1 + Math<T>::exp(-Math<T>::fabs(field))};
  }
};

/// -1 or 1.
struct Spin {
  static constexpr bool kQuadratic = false, kDiscrete = true;

  template <class T>
  FUSELET_FORMULA static T draw(T field, T uniform) {
    return 2 * Bernoulli::draw(2 * field, uniform) - 1;
  }
  template <class T>
  FUSELET_FORMULA static T mean(T field) {
    return Math<T>::tanh(field);
  }
  template <class T>
  FUSELET_FORMULA static Partition<T> partition(T field) {
    return {Math<T>::fabs(field), 1 + Math<T>::exp(-2 * Math<T>::fabs(field))};
  }
};

inline constexpr double kRootOfTwoPi = 2.5066282746310002;

/// Any real number.
struct Gaussian {
  static constexpr bool kQuadratic = true, kDiscrete = false;

  template <class T>
  FUSELET_FORMULA static T draw(T field, T uniform) {
    return field + normal_exceeded(uniform);
  }
  template <class T>
  FUSELET_FORMULA static T mean(T field) {
    return field;
  }
  template <class T>
  FUSELET_FORMULA static Partition<T> partition(T field) {
    return {field * field / 2, constant_for<T>(kRootOfTwoPi) - T{}};
  }
};

/// Any real number from 0 up: a truncated Gaussian, whose mean is a smooth ReLU of its field.
struct RectifiedLinear {
  static constexpr bool kQuadratic = true, kDiscrete = false;

  template <class T>
  FUSELET_FORMULA static T draw(T field, T uniform) {
    const T square = field * field, mills = mills_ratio(Math<T>::fabs(field));
    const T tail = Math<T>::exp(-square / 2) * mills * constant_for<T>(1 / kRootOfTwoPi);
    const T near = field + normal_exceeded(uniform * (field > 0 ? 1 - tail : tail));
    // Far out, the logarithm of the probability of exceeding x is all but quadratic in x.
    const T rate = 1 / mills, curve = 1 - 1 / (square + 6), height = -2 * Math<T>::log(uniform);
    const T x = field < -6 ? height / (rate + Math<T>::sqrt(rate * rate + curve * height)) : near;
    return x < 0 ? T{} : x;
  }
  template <class T>
  FUSELET_FORMULA static T mean(T field) {
    const Partition<T> total = partition(field);
    // Far out, a series in 1 / field avoids the cancellation.
    const T series = -horner(1 / (field * field), 1.f, -2.f, 10.f, -74.f, 706.f, -8162.f) / field;
    return field < (sizeof(T) == sizeof(double) ? -40 : -10)
               ? series
               : field + Math<T>::exp(-total.exponent) / total.factor;
  }
  template <class T>
  FUSELET_FORMULA static Partition<T> partition(T field) {
    const T half_square = field * field / 2, mills = mills_ratio(Math<T>::fabs(field));
    return {field > 0 ? half_square : T{},
            field > 0 ? constant_for<T>(kRootOfTwoPi) - Math<T>::exp(-half_square) * mills : mills};
  }
};

/// Units come in sites of `count` neighbours, of which one is 1 and the rest are 0. A device `level`s a
/// site's fields and takes their exponentials, which are the `weights` of the other functions.
struct Categorical {
  static constexpr bool kQuadratic = false, kDiscrete = true;

  /// Subtracts the largest, and returns it.
  template <class T>
  FUSELET_FORMULA static T level(T* fields, int count) {
    T largest = fields[0];
    for (int i = 1; i < count; ++i) largest = fields[i] > largest ? fields[i] : largest;
    for (int i = 0; i < count; ++i) fields[i] = fields[i] == largest ? 0 : fields[i] - largest;
    return largest;
  }
  template <class T>
  FUSELET_FORMULA static T total(const T* weights, int count) {
    T sum = 0;
    for (int i = 0; i < count; ++i) sum += weights[i];
    return sum;
  }
  /// The unit that is 1.
  template <class T>
  FUSELET_FORMULA static int choose(const T* weights, int count, T uniform) {
    const T target = uniform * total(weights, count);
    T sum = 0;
    int chosen = 0;
    for (int i = 0; i < count - 1; ++i) chosen += (sum += weights[i]) < target;
    return chosen;
  }
};

template <class Kind>
inline constexpr bool kHasSites = false;
template <>
inline constexpr bool kHasSites<Categorical> = true;

}  // namespace fl::formulas

namespace fl {

enum class UnitKind : unsigned char {
#define FUSELET_ENUMERATOR(Name, name) Name,
  FUSELET_UNITS(FUSELET_ENUMERATOR)
#undef FUSELET_ENUMERATOR
};

/// Calls `body<Kind>()` with the unit's struct of formulas.
template <class F>
FUSELET_FORMULA auto with_unit(UnitKind unit, const F& body) {
#define FUSELET_CASE(Name, name) \
  if (unit == UnitKind::Name) return body.template operator()<formulas::Name>();
  FUSELET_UNITS(FUSELET_CASE)
#undef FUSELET_CASE
  __builtin_unreachable();
}

FUSELET_FORMULA bool is_quadratic(UnitKind unit) {
  return with_unit(unit, [&]<class Kind>() { return Kind::kQuadratic; });
}

}  // namespace fl
