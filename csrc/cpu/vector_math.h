// The formulas' primitives for a vector of floats. Each is within 3 ulp of the exact result, and treats
// zeros, infinities and NaN as the C library does. The polynomials are minimax fits on the ranges that they
// name.
#pragma once

#include <limits>

#include "cpu/vector.h"
#include "formulas/elementwise.h"

namespace fl::cpu::FUSELET_ISA {

using Floats = Vec<float>;
using Ints = Vec<int32_t>;

/// first + x * (rest[0] + x * (rest[1] + ...))
template <class V, class... Rest>
FUSELET_INLINE V polynomial(V x, ElementOf<V> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return first - V{};
  else
    return polynomial(x, rest...) * x + first;
}

FUSELET_INLINE bool any_lane(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask) != 0;
#else
  const auto halves = (Vec<int64_t>)mask;
  return (halves[0] | halves[1]) != 0;
#endif
}

/// a > b ? a : b, as the one instruction that compilers fail to find when an operand is constant.
FUSELET_INLINE Floats larger(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, a, b);
#elif defined(__AVX2__)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

/// a < b ? a : b, likewise.
FUSELET_INLINE Floats smaller(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xffff, a, b);
#elif defined(__AVX2__)
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}

/// The lanes of a vector of floats, in double precision.
struct Widened {
  static constexpr int kHalf = kLanes<double>;
  Vec<double> low{}, high{};

  FUSELET_INLINE static Widened from(Floats x) {
    const auto all = __builtin_convertvector(x, Vec<double, 2 * kHalf>);
    return {shuffle<LanesFrom<0>, kHalf>(all, all), shuffle<LanesFrom<kHalf>, kHalf>(all, all)};
  }
  FUSELET_INLINE Floats narrowed() const {
    using Half = Vec<float, kHalf>;
    return shuffle<LanesFrom<0>, 2 * kHalf>(__builtin_convertvector(low, Half),
                                            __builtin_convertvector(high, Half));
  }
};

struct FloatMath {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

  FUSELET_INLINE static Floats fabs(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
  FUSELET_INLINE static Floats copysign(Floats x, Floats sign) {
    return (Floats)(((Ints)x & INT32_MAX) | ((Ints)sign & INT32_MIN));
  }

  FUSELET_INLINE static Floats rint(Floats x) {
    const Floats size = fabs(x);
    return size < 0x1p23f ? copysign(size + 0x1p23f - 0x1p23f, x) : x;
  }
  FUSELET_INLINE static Floats floor(Floats x) {
    const Floats nearest = rint(x);
    return nearest > x ? nearest - 1 : nearest;
  }
  FUSELET_INLINE static Floats ceil(Floats x) { return -floor(-x); }
  FUSELET_INLINE static Floats trunc(Floats x) { return copysign(floor(fabs(x)), x); }

  FUSELET_INLINE static Floats sqrt(Floats x) {
#if defined(__AVX512F__)
    return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(x);
#else
    for (int i = 0; i < kLanes<float>; ++i) x[i] = __builtin_sqrtf(x[i]);
    return x;
#endif
  }

  FUSELET_INLINE static Floats exp(Floats x) {
    const auto [twos, excess] = split_exponential(clamp(x, -104, 89));
    return scale(excess + 1, twos);
  }

  FUSELET_INLINE static Floats expm1(Floats x) {
    return fabs(x) < 0x1p-30f ? x : expm1_within_range(clamp(x, -30, 89));
  }

  FUSELET_INLINE static Floats tanh(Floats x) {
    const Floats size = fabs(x), grown = expm1_within_range(2 * clamp(size, 0, 10));
    return size < 0x1p-30f ? x : copysign(grown / (grown + 2), x);
  }

  FUSELET_INLINE static Floats log(Floats x) {
    const auto [twos, mantissa] = split_logarithm(x);
    const Floats f = mantissa - 1;  // In [-0.293, 0.415].
    const Floats curve = polynomial(f, -0.5f, 0.3333333f, -0.25000823f, 0.2000122f, -0.16623326f, 0.14201887f,
                                    -0.13160647f, 0.1276083f, -0.076322086f);
    const Floats result = twos * kLn2High + (f + (f * f * curve + twos * kLn2Low));
    return x > 0 ? (x < kInfinity ? result : x) : x == 0 ? splat(-kInfinity) : splat(kNan);
  }

  FUSELET_INLINE static Floats log1p(Floats x) {
    // The second term restores what rounding the sum has lost.
    const Floats sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return sum == 1 ? x : log(sum) + (lost == lost ? lost : Floats{});
  }

  FUSELET_INLINE static Floats erf(Floats x) {
    const Floats size = fabs(x);
    const Floats below_one = x * polynomial(x * x, 0.12837917f, -0.37612626f, 0.112836f, -0.026854444f,
                                            0.005189535f, -0.0008020841f, 7.889119e-05f);
    const Floats log_erfc = polynomial(clamp(size, 1, 4) - 1, -1.8496056f, -2.6389668f, -0.8431183f,
                                       -0.04150069f, 0.009890896f, -0.0018261664f, 0.0001855749f);
    const auto [twos, excess] = split_exponential(log_erfc);
    return size < 1 ? x + below_one : copysign(1 - (excess + 1) * power_of_two(twos), x);
  }

  FUSELET_INLINE static Floats sin(Floats x) {
    if (any_lane(fabs(x) > kLargestAngle)) [[unlikely]]
      return lane_by_lane(formulas::Math<float>::sin, x);
    return x == 0 ? x : sine_after(x, 0);
  }

  FUSELET_INLINE static Floats cos(Floats x) {
    if (any_lane(fabs(x) > kLargestAngle)) [[unlikely]]
      return lane_by_lane(formulas::Math<float>::cos, x);
    return sine_after(x, 1);
  }

  FUSELET_INLINE static Floats atan2(Floats y, Floats x) {
    constexpr float kPi = 3.14159265f;
    const Floats a = fabs(y), b = fabs(x);
    const Floats ratio = a == b ? (a == 0 ? a : splat(1.f)) : (a > b ? b : a) / (a > b ? a : b);
    const Floats s = ratio * ratio;  // In [0, 1].
    Floats angle = ratio + ratio * s *
                               polynomial(s, -0.33333167f, 0.19994137f, -0.14214206f, 0.10678929f,
                                          -0.07580553f, 0.04355324f, -0.016580997f, 0.0029745433f);
    angle = a > b ? kPi / 2 - angle : angle;
    return copysign((Ints)x < 0 ? kPi - angle : angle, y);
  }

  FUSELET_INLINE static Floats pow(Floats x, Floats y) {
    if (!any_lane(y != 3)) return x * x * x;
    const Floats size = fabs(x);
    if (any_lane(~(fabs(y) < 0x1p22f) | ~(size < kInfinity))) [[unlikely]]
      return lane_by_lane(formulas::Math<float>::pow, x, y);
    // 2^(y log2 |x|). The exponent needs double precision until its whole part is set aside.
    const auto [twos, mantissa] = split_logarithm(size);
    const Widened m = Widened::from(mantissa), k = Widened::from(twos), p = Widened::from(y);
    const Widened exponent{p.low * (k.low + log2_near_one(m.low)), p.high * (k.high + log2_near_one(m.high))};
    const Floats shifted = clamp(exponent.narrowed(), -160, 160) + kRounder;
    const Widened whole = Widened::from(shifted - kRounder);
    const Floats r = clamp(Widened{exponent.low - whole.low, exponent.high - whole.high}.narrowed(), -1, 1);
    Floats result = scale(polynomial(r, 1.f, 0.6931472f, 0.24022648f, 0.055503325f, 0.009618437f,
                                     0.0013398875f, 0.00015353361f),
                          whole_part(shifted));
    result = size != 0 ? result : y > 0 ? Floats{} : y < 0 ? splat(kInfinity) : splat(1.f);
    const Floats rounded = y + kRounder;
    const Ints sign_if_odd = (Ints)x & (Ints)rounded << 31;
    return rounded - kRounder == y ? (Floats)((Ints)result | sign_if_odd) : x < 0 ? splat(kNan) : result;
  }

 private:
  /// Adding it rounds a number below 2^22 to a whole one, which the sum's low bits then hold.
  static constexpr float kRounder = 0x1.8p23f;
  /// The high part is short enough for its products with exponents to be exact.
  static constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
  static constexpr float kLargestAngle = 1e6f;

  FUSELET_INLINE static Ints whole_part(Floats shifted) { return (Ints)shifted - (Ints)splat(kRounder); }
  FUSELET_INLINE static Floats power_of_two(Ints twos) { return (Floats)((twos + 127) << 23); }

  /// x 2^twos, in two steps because the power may be out of range where the product is not.
  FUSELET_INLINE static Floats scale(Floats x, Ints twos) {
    return x * power_of_two(twos >> 1) * power_of_two(twos - (twos >> 1));
  }

  /// Keeps NaN.
  FUSELET_INLINE static Floats clamp(Floats x, float low, float high) {
    return smaller(splat(high), larger(splat(low), x));
  }

  /// e^x = 2^twos (1 + excess)
  struct Exponential {
    Ints twos;
    Floats excess;
  };
  FUSELET_INLINE static Exponential split_exponential(Floats x) {
    const Floats shifted = x * 1.44269504f + kRounder, twos = shifted - kRounder;
    const Floats r = x - twos * kLn2High - twos * kLn2Low;  // In [-0.347, 0.347].
    return {whole_part(shifted),
            r + r * r * polynomial(r, 0.49999997f, 0.16666543f, 0.0416672f, 0.008366538f, 0.0013882515f)};
  }

  FUSELET_INLINE static Floats expm1_within_range(Floats x) {
    const auto [twos, excess] = split_exponential(x);
    const Floats half_power = power_of_two(twos - 1);
    return 2 * (half_power * excess + (half_power - 0.5f));
  }

  /// x = 2^twos mantissa, with the mantissa between the square roots of 1/2 and 2.
  struct Logarithm {
    Floats twos, mantissa;
  };
  FUSELET_INLINE static Logarithm split_logarithm(Floats x) {
    const Ints twos = ((Ints)x - (Ints)splat(0.70710678f)) >> 23;
    return {__builtin_convertvector(twos, Floats), (Floats)((Ints)x - (twos << 23))};
  }

  FUSELET_INLINE static Vec<double> log2_near_one(Vec<double> mantissa) {
    const Vec<double> t = (mantissa - 1) / (mantissa + 1);
    return t * polynomial(t * t, 2.885390081790167, 0.9617966732478912, 0.5770836018447789,
                          0.4116717509658946, 0.3407474086785622);
  }

  /// sin(x + quarter_turns pi / 2)
  FUSELET_INLINE static Floats sine_after(Floats x, int quarter_turns) {
    constexpr double kQuarterHigh = 0x1.921fb544p0, kQuarterLow = 0x1.0b4611a626331p-34;
    constexpr double kDoubleRounder = 0x1.8p52;
    const auto quarters_in = [](Vec<double> a) {
      return a * (1 / kQuarterHigh) + kDoubleRounder - kDoubleRounder;
    };
    const Widened angle = Widened::from(x), n{quarters_in(angle.low), quarters_in(angle.high)};
    const Floats r = Widened{angle.low - n.low * kQuarterHigh - n.low * kQuarterLow,
                             angle.high - n.high * kQuarterHigh - n.high * kQuarterLow}
                         .narrowed();
    const Floats s = r * r;  // In [0, 0.617].
    const Floats sine = r + r * s * polynomial(s, -0.16666654f, 0.008332129f, -0.00019510447f);
    const Floats cosine = polynomial(s, 1.f, -0.5f, 0.041666646f, -0.0013887302f, 2.4430765e-05f);
    const Ints quadrant = (Ints)(n.narrowed() + kRounder) + quarter_turns;
    return (Floats)((Ints)(quadrant << 31 < 0 ? cosine : sine) ^ (quadrant & 2) << 30);
  }

  template <class F, class... V>
  [[gnu::noinline, gnu::cold]] static Floats lane_by_lane(F function, V... operands) {
    Floats result{};
    for (int i = 0; i < kLanes<float>; ++i) result[i] = function(operands[i]...);
    return result;
  }
};

}  // namespace fl::cpu::FUSELET_ISA

template <>
struct fl::formulas::Math<fl::cpu::FUSELET_ISA::Floats> : fl::cpu::FUSELET_ISA::FloatMath {};
