// The formulas' primitives for a vector of floats. Each is within 3 ulp of the exact result, and treats
// zeros, infinities and NaN as the C library does. The polynomials are minimax fits on the ranges that they
// name.
#pragma once

#include "cpu/vector_exponentials.h"
#include "formulas/elementwise.h"

namespace fl::cpu::FUSELET_ISA {

using Floats = Vec<float>;
using Ints = Vec<int32_t>;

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

struct FloatMath : Exponentials<float> {
  FUSELET_INLINE static Floats rint(Floats x) {
    const Floats size = fabs(x);
    return size < 0x1p23f ? copysign(size + 0x1p23f - 0x1p23f, x) : x;
  }
  FUSELET_INLINE static Floats floor(Floats x) {
#if defined(__AVX512F__)
    return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEG_INF);
#elif defined(__AVX2__)
    return _mm256_floor_ps(x);
#else
    const Floats nearest = rint(x);
    return nearest > x ? nearest - 1 : nearest;
#endif
  }
  FUSELET_INLINE static Floats ceil(Floats x) { return -floor(-x); }
  FUSELET_INLINE static Floats trunc(Floats x) { return copysign(floor(fabs(x)), x); }

  FUSELET_INLINE static Floats fmod(Floats x, Floats y) {
    const Floats a = fabs(x), b = fabs(y);
    if (any_lane(~(a / b < 0x1p22f) | ~(b < kInfinity))) [[unlikely]]
      return lane_by_lane(formulas::Math<float>::fmod, x, y);
    // Rounding makes the quotient at most one too large, and the rest is exact in double precision.
    const Widened n = Widened::from(floor(a / b)), top = Widened::from(a), bottom = Widened::from(b);
    const auto rest = [](Vec<double> r, Vec<double> divisor) { return r < 0 ? r + divisor : r; };
    return copysign(Widened{rest(top.low - n.low * bottom.low, bottom.low),
                            rest(top.high - n.high * bottom.high, bottom.high)}
                        .narrowed(),
                    x);
  }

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

  FUSELET_INLINE static Floats erf(Floats x) {
    // erf = 1 - (1 - u / 4)^4, where u is nearly a polynomial on [0, 4]. Each step squares the complement.
    const Floats size = smaller(splat(4.f), fabs(x));
    const Floats u = size + size * polynomial(size, 0.12837915f, 0.47746626f, -0.06186669f, -0.07442672f,
                                              0.0047268826f, 0.007942215f, -0.00092236465f, -0.00050796935f,
                                              0.0001420163f, -1.086231e-05f);
    const Floats v = u - u * 0.125f * u;
    return copysign(v - v * 0.25f * v, x);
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
    // In two steps, because the power of two may be out of range where the result is not.
    const Floats half = (shifted - kRounder) / 2 + kRounder;
    Floats result = polynomial(r, 1.f, 0.6931472f, 0.24022648f, 0.055503325f, 0.009618437f, 0.0013398875f,
                               0.00015353361f);
    result = scale(result, half) * scale(splat(1.f), shifted - half + kRounder);
    result = size != 0 ? result : y > 0 ? Floats{} : y < 0 ? splat(kInfinity) : splat(1.f);
    const Floats rounded = y + kRounder;
    const Ints sign_if_odd = (Ints)x & (Ints)rounded << 31;
    return rounded - kRounder == y ? (Floats)((Ints)result | sign_if_odd) : x < 0 ? splat(kNan) : result;
  }

 private:
  static constexpr float kLargestAngle = 1e6f;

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

/// Doubles have only these primitives in vectors.
template <>
struct fl::formulas::Math<fl::cpu::FUSELET_ISA::Vec<double>> : fl::cpu::FUSELET_ISA::Exponentials<double> {};
