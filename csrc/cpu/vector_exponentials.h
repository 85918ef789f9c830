// Exponentials and logarithms of a vector of floats or doubles, within 3 ulp.
#pragma once

#include <limits>

#include "cpu/vector.h"

namespace fl::cpu::FUSELET_ISA {

/// first + x * (rest[0] + x * (rest[1] + ...))
template <class V, class... Rest>
FUSELET_INLINE V polynomial(V x, ElementOf<V> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return first - V{};
  else
    return polynomial(x, rest...) * x + first;
}

/// a > b ? a : b, as the one instruction that compilers fail to find when an operand is constant.
template <class V>
FUSELET_INLINE V larger(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_maskz_max_ps(0xffff, a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
#endif
  return a > b ? a : b;
}

/// a < b ? a : b, likewise.
template <class V>
FUSELET_INLINE V smaller(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_maskz_min_ps(0xffff, a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_min_ps(a, b);
#endif
  return a < b ? a : b;
}

/// The high part of ln 2 is short enough for its products with exponents to be exact. e^x is a normal number
/// from the least exponent to the greatest. The curves are what a straight line leaves of e^r - 1 for r in
/// [-0.347, 0.347], and of ln(1 + f) for f in [-0.293, 0.415].
template <class T>
struct Precision;

template <>
struct Precision<float> {
  using Bits = Vec<uint32_t>;
  static constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
  static constexpr float kLeastExponent = -87.33654f, kGreatestExponent = 88.72283f;

  // Minimax fits.
  FUSELET_INLINE static Vec<float> exp_curve(Vec<float> r) {
    return r * r * polynomial(r, 0.49999997f, 0.16666543f, 0.0416672f, 0.008366538f, 0.0013882515f);
  }
  FUSELET_INLINE static Vec<float> log_curve(Vec<float> f) {
    return f * f *
           polynomial(f, -0.5f, 0.3333333f, -0.25000823f, 0.2000122f, -0.16623326f, 0.14201887f, -0.13160647f,
                      0.1276083f, -0.076322086f);
  }
};

template <>
struct Precision<double> {
  using Bits = Vec<uint64_t>;
  static constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kLeastExponent = -708.3964185322641, kGreatestExponent = 709.782712893384;

  // Taylor series, the second of 2 atanh(s).
  FUSELET_INLINE static Vec<double> exp_curve(Vec<double> r) {
    return r * r *
           polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                      1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
  }
  FUSELET_INLINE static Vec<double> log_curve(Vec<double> f) {
    const Vec<double> s = f / (2 + f), z = s * s;
    return s * (z * polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19,
                               2. / 21) -
                f);
  }
};

template <class T>
class Exponentials {
  using V = Vec<T>;
  using P = Precision<T>;
  using Bits = typename P::Bits;
  using Limits = std::numeric_limits<T>;

 public:
  FUSELET_INLINE static V fabs(V x) { return (V)((Bits)x & ~bits_of(-0.0)); }
  FUSELET_INLINE static V copysign(V x, V sign) { return (V)((Bits)fabs(x) | ((Bits)sign & bits_of(-0.0))); }

  FUSELET_INLINE static V exp(V x) {
    const V result = exp_within_range(x);
    return x < P::kLeastExponent ? V{} : x <= P::kGreatestExponent ? result : x + kInfinity;
  }

  FUSELET_INLINE static V expm1(V x) {
    return fabs(x) < kNegligible ? x : expm1_within_range(clamp(x, -50, P::kGreatestExponent + T(0.1)));
  }

  FUSELET_INLINE static V tanh(V x) {
    const V size = fabs(x), grown = expm1_within_range(2 * smaller(splat<T>(20), size));
    return size < kNegligible ? x : copysign(grown / (grown + 2), x);
  }

  FUSELET_INLINE static V log(V x) {
    const auto [twos, mantissa] = split_logarithm(x);
    const V f = mantissa - 1, result = twos * P::kLn2High + (f + (P::log_curve(f) + twos * P::kLn2Low));
    return x > 0 ? (x < kInfinity ? result : x) : x == 0 ? splat(-kInfinity) : splat(kNan);
  }

  FUSELET_INLINE static V log1p(V x) {
    // The second term restores what rounding the sum has lost.
    const V sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return sum == 1 ? x : log(sum) + (lost == lost ? lost : V{});
  }

 protected:
  static constexpr T kInfinity = Limits::infinity(), kNan = Limits::quiet_NaN();
  /// Adding it rounds a small number to a whole one, which the sum's low bits then hold.
  static constexpr T kRounder = T(1.5) / Limits::epsilon();

  /// Keeps NaN.
  FUSELET_INLINE static V clamp(V x, T low, T high) { return smaller(splat(high), larger(splat(low), x)); }

  /// x 2^n, given n + `kRounder`, where both x and the result are normal numbers.
  FUSELET_INLINE static V scale(V x, V rounded) { return (V)((Bits)x + ((Bits)rounded << kMantissaBits)); }

  FUSELET_INLINE static V exp_within_range(V x) {
    const auto [rounded, excess] = split_exponential(x);
    return scale(excess + 1, rounded);
  }

  /// x = 2^twos mantissa, with the mantissa between the square roots of 1/2 and 2.
  struct Logarithm {
    V twos, mantissa;
  };
  FUSELET_INLINE static Logarithm split_logarithm(V x) {
    const Bits biased = ((Bits)x + (bits_of(1) - bits_of(0.70710678))) >> kMantissaBits;
    return {(V)(biased + bits_of(kRounder)) - (kRounder + (Limits::max_exponent - 1)),
            (V)((Bits)x + bits_of(1) - (biased << kMantissaBits))};
  }

 private:
  static constexpr int kMantissaBits = Limits::digits - 1;
  static constexpr T kNegligible = Limits::epsilon() / 128;

  FUSELET_INLINE static Bits bits_of(T x) { return (Bits)splat(x); }

  /// e^x = 2^n (1 + excess)
  struct Exponential {
    V rounded, excess;  ///< The first is n + `kRounder`.
  };
  FUSELET_INLINE static Exponential split_exponential(V x) {
    const V rounded = x * T(1.4426950408889634) + kRounder, twos = rounded - kRounder;
    const V r = x - twos * P::kLn2High - twos * P::kLn2Low;
    return {rounded, r + P::exp_curve(r)};
  }

  FUSELET_INLINE static V expm1_within_range(V x) {
    const auto [rounded, excess] = split_exponential(x);
    const V half_power = scale(splat<T>(0.5), rounded);  // The power itself may overflow.
    return 2 * (half_power * excess + (half_power - T(0.5)));
  }
};

}  // namespace fl::cpu::FUSELET_ISA
