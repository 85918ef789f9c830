// The formulas of `opcodes.h`. `T` is bool, unsigned char, int, a 64-bit integer, float, double, or a CPU
// vector of floats; so the floating formulas choose with `?:` and never with `if`.
#pragma once

#include "formulas/opcodes.h"
#include "formulas/primitives.h"

namespace fl::formulas {

/// For an integer type, the unsigned one in which its arithmetic wraps.
template <class T>
struct Wrapping {
  static constexpr bool integer = false;
  using Type = T;
};

#define FUSELET_WRAPPING(T, Unsigned)     \
  template <>                             \
  struct Wrapping<T> {                    \
    static constexpr bool integer = true; \
    using Type = Unsigned;                \
  };
FUSELET_WRAPPING(unsigned char, unsigned)
FUSELET_WRAPPING(int, unsigned)
FUSELET_WRAPPING(long, unsigned long)
FUSELET_WRAPPING(long long, unsigned long long)
#undef FUSELET_WRAPPING

template <class T>
FUSELET_FORMULA typename Wrapping<T>::Type wrap(T x) {
  return x;
}

/// Never true of an unsigned type, and says so without a compiler warning.
template <class T>
FUSELET_FORMULA bool is_negative(T integer) {
  return static_cast<long long>(integer) < 0;
}

// clang-format off
template <class T> FUSELET_FORMULA T neg(T x) { return T(-wrap(x)); }
template <class T> FUSELET_FORMULA T add(T a, T b) { return T(wrap(a) + wrap(b)); }
template <class T> FUSELET_FORMULA T sub(T a, T b) { return T(wrap(a) - wrap(b)); }
template <class T> FUSELET_FORMULA T mul(T a, T b) { return T(wrap(a) * wrap(b)); }
template <class T> FUSELET_FORMULA T div(T a, T b) { return a / b; }
template <class T> FUSELET_FORMULA T mul_add(T a, T b, T c) { return a * b + c; }

template <class T> FUSELET_FORMULA T sign(T x) { return x > T{} ? T(T{} + 1) : x != T{} && x == x ? T(T{} - 1) : T{}; }
template <class T> FUSELET_FORMULA T relu(T x) { return T{} > x ? T{} : x; }
template <class T> FUSELET_FORMULA T gate(T gradient, T y) { return y <= T{} ? T{} : gradient; }
template <class T> FUSELET_FORMULA T maximum(T a, T b) { return a != a ? a : a > b ? a : b; }
template <class T> FUSELET_FORMULA T minimum(T a, T b) { return a != a ? a : a < b ? a : b; }

template <class T> FUSELET_FORMULA T floor(T x) { return Math<T>::floor(x); }
template <class T> FUSELET_FORMULA T ceil(T x) { return Math<T>::ceil(x); }
template <class T> FUSELET_FORMULA T round(T x) { return Math<T>::rint(x); }
template <class T> FUSELET_FORMULA T trunc(T x) { return Math<T>::trunc(x); }
template <class T> FUSELET_FORMULA T sqrt(T x) { return Math<T>::sqrt(x); }
template <class T> FUSELET_FORMULA T rsqrt(T x) { return 1 / Math<T>::sqrt(x); }
template <class T> FUSELET_FORMULA T exp(T x) { return Math<T>::exp(x); }
template <class T> FUSELET_FORMULA T expm1(T x) { return Math<T>::expm1(x); }
template <class T> FUSELET_FORMULA T log(T x) { return Math<T>::log(x); }
template <class T> FUSELET_FORMULA T log1p(T x) { return Math<T>::log1p(x); }
template <class T> FUSELET_FORMULA T sin(T x) { return Math<T>::sin(x); }
template <class T> FUSELET_FORMULA T cos(T x) { return Math<T>::cos(x); }
template <class T> FUSELET_FORMULA T tanh(T x) { return Math<T>::tanh(x); }
template <class T> FUSELET_FORMULA T sigmoid(T x) { return 1 / (1 + Math<T>::exp(-x)); }
template <class T> FUSELET_FORMULA T erf(T x) { return Math<T>::erf(x); }
template <class T> FUSELET_FORMULA T atan2(T y, T x) { return Math<T>::atan2(y, x); }

FUSELET_FORMULA bool bit_not(bool x) { return !x; }
template <class T> FUSELET_FORMULA T bit_not(T x) { return T(~x); }
template <class T> FUSELET_FORMULA T bit_and(T a, T b) { return T(a & b); }
template <class T> FUSELET_FORMULA T bit_or(T a, T b) { return T(a | b); }
template <class T> FUSELET_FORMULA T bit_xor(T a, T b) { return T(a ^ b); }

template <class T> FUSELET_FORMULA auto equal(T a, T b) { return a == b; }
template <class T> FUSELET_FORMULA auto not_equal(T a, T b) { return a != b; }
template <class T> FUSELET_FORMULA auto less(T a, T b) { return a < b; }
template <class T> FUSELET_FORMULA auto less_equal(T a, T b) { return a <= b; }
template <class Mask, class T> FUSELET_FORMULA T where(Mask condition, T a, T b) { return condition ? a : b; }
// clang-format on

template <class T>
FUSELET_FORMULA T abs(T x) {
  if constexpr (Wrapping<T>::integer)
    return is_negative(x) ? neg(x) : x;
  else
    return Math<T>::fabs(x);
}

/// Has the divisor's sign, as in Python.
template <class T>
FUSELET_FORMULA T remainder(T a, T b) {
  if constexpr (Wrapping<T>::integer) {
    // The most negative integer traps when divided by -1.
    if (b == 0 || static_cast<long long>(b) == -1) return 0;
    const T rest = a % b;
    return rest != 0 && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
  } else {
    const T rest = Math<T>::fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
}

/// Agrees with `remainder`, which floor(a / b) does not always do. Scalars only.
template <class T>
FUSELET_FORMULA T floor_div(T a, T b) {
  if constexpr (Wrapping<T>::integer) {
    if (b == 0) return 0;
    if (static_cast<long long>(b) == -1) return neg(a);
    return T(a / b - (a % b != 0 && is_negative(a) != is_negative(b)));
  } else {
    if (b == 0) return a / b;
    const T rest = Math<T>::fmod(a, b);
    const T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return Math<T>::copysign(0, a / b);
    // The quotient is a whole number but for rounding.
    const T below = Math<T>::floor(quotient);
    return quotient - below > T(0.5) ? below + 1 : below;
  }
}

template <class T>
FUSELET_FORMULA T pow(T base, T exponent) {
  if constexpr (Wrapping<T>::integer) {
    // Only 1 and -1 have whole negative powers, and their powers depend on the lowest bit alone.
    if (is_negative(exponent)) return abs(base) != 1 ? 0 : exponent & 1 ? base : 1;
    T result = 1;
    for (; exponent != 0; exponent >>= 1, base = mul(base, base))
      if (exponent & 1) result = mul(result, base);
    return result;
  } else {
    return Math<T>::pow(base, exponent);
  }
}

/// `Opcode::Cast` between all types but bfloat16. A byte takes the low bits of a float's whole part.
/// C++ leaves it undefined what a NaN or a float out of range becomes. Here it is the lowest integer, as on
/// x86.
template <class To, class From>
FUSELET_FORMULA To cast(From x) {
  if constexpr (!Wrapping<To>::integer || Wrapping<From>::integer || sizeof(From) == 1) {
    return To(x);
  } else if constexpr (sizeof(To) == 1) {
    return To(cast<long long>(x));
  } else {
    constexpr From limit = From(1ull << (8 * sizeof(To) - 1));
    return To(Math<From>::fabs(x) < limit ? x : -limit);
  }
}

/// The bfloat16 nearest to the float32 with these bits, ties to even. Widening again is a shift by 16.
FUSELET_FORMULA unsigned short bfloat16_bits(unsigned bits) {
  const bool nan = (bits & 0x7fffffffu) > 0x7f800000u;
  return static_cast<unsigned short>(nan ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

}  // namespace fl::formulas
