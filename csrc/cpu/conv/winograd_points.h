// Winograd's minimal filtering along one axis. With N points, a filter g of R taps and N inputs d give
// N - R + 1 outputs of the correlation in N multiplications:
//
//   y = A' ((S G g) * (B' d))
//
// G and A evaluate a polynomial at the points, B interpolates, and the diagonal S holds the interpolation's
// denominators. The points are 0 (if N is even), pairs +p and -p, which share half of their arithmetic, and
// infinity, in that order. The values of p come close to the least rounding error: for N = 6 it is half that
// of the usual 1 and 2, and even for N = 7 it stays below that.
#pragma once

#include <array>

#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

template <int N>
class Points {
  using V = Vec<float>;
  static constexpr int kFirst = N % 2 == 0, kPairs = (N - 1) / 2;
  static constexpr double kPositive[5][3] = {
      {1}, {0.375, 1.25}, {0.7071067811865476, 1.4142135623730951}, {0.3125, 0.875, 1.625}, {0.5, 1, 2}};

  static constexpr double power(int pair, int exponent) {
    return exponent == 0 ? 1 : kPositive[N - 4][pair] * power(pair, exponent - 1);
  }

  /// The coefficient of x^2m in the product of (x^2 - p^2) over the pairs from `pair` on, but for `skipped`.
  static constexpr double coefficient(int m, int skipped, int pair) {
    if (pair == kPairs) return m == 0;
    if (pair == skipped) return coefficient(m, skipped, pair + 1);
    return coefficient(m - 1, skipped, pair + 1) - power(pair, 2) * coefficient(m, skipped, pair + 1);
  }

  /// The product of a point's distances from the other finite ones.
  static constexpr double denominator(int i) {
    if (i == N - 1) return 1;
    if (i < kFirst) return coefficient(0, -1, 0);
    const int pair = (i - kFirst) / 2;
    double product = 2 * (kFirst ? power(pair, 2) : i % 2 ? -power(pair, 1) : power(pair, 1));
    for (int other = 0; other < kPairs; ++other)
      if (other != pair) product *= power(pair, 2) - power(other, 2);
    return product;
  }

  using Table = std::array<std::array<float, N>, N>;
  static constexpr Table tabulate(auto formula) {
    Table table{};
    for (int i = 0; i < N; ++i)
      for (int j = 0; j < N; ++j) table[i][j] = formula(i, j);
    return table;
  }

  static constexpr Table kPower =
      tabulate([](int pair, int m) { return pair < kPairs ? power(pair, m) : 0; });
  static constexpr Table kWithout = tabulate([](int skipped, int m) { return coefficient(m, skipped, 0); });

  /// The sum over m of `factors[m * Spacing] * terms[2 * m]`, starting from term `Unit`, whose factor is 1.
  template <int Count, int Unit, int Spacing>
  FUSELET_INLINE static V combine(const std::array<float, N>& factors, const V* terms) {
    V sum = terms[2 * Unit];
    unrolled<Count>([&](int m) FUSELET_INLINED {
      if (m != Unit) sum += factors[m * Spacing] * terms[2 * m];
    });
    return sum;
  }

 public:
  /// S.
  static constexpr double scale(int i) { return 1 / denominator(i); }

  /// G or A, from M coefficients to N values.
  template <int M>
  FUSELET_INLINE static void evaluate(const V (&in)[M], V (&out)[N]) {
    if constexpr (kFirst) out[0] = in[0];
    unrolled<kPairs>([&](int p) FUSELET_INLINED {
      const V even = combine<(M + 1) / 2, 0, 2>(kPower[p], in), odd = combine<M / 2, 0, 2>(kPower[p], in + 1);
      out[kFirst + 2 * p] = even + kPower[p][1] * odd;
      out[kFirst + 2 * p + 1] = even - kPower[p][1] * odd;
    });
    out[N - 1] = in[M - 1];
  }

  /// G' or A'.
  template <int M>
  FUSELET_INLINE static void evaluate_transposed(const V (&in)[N], V (&out)[M]) {
    unrolled<M>([&](int m) FUSELET_INLINED {
      V sum = m == M - 1 ? in[N - 1] : m == 0 && kFirst ? in[0] : -V{};
      unrolled<kPairs>([&](int p) FUSELET_INLINED {
        const V plus = in[kFirst + 2 * p], minus = in[kFirst + 2 * p + 1];
        sum += kPower[p][m] * (m % 2 ? plus - minus : plus + minus);
      });
      out[m] = sum;
    });
  }

  /// B'. Each row holds the coefficients of the product of (x - q) over the other finite points q.
  FUSELET_INLINE static void interpolate_transposed(const V (&in)[N], V (&out)[N]) {
    const V* d = in + kFirst;
    if constexpr (kFirst) out[0] = combine<kPairs + 1, kPairs, 1>(kWithout[kPairs], in);
    unrolled<kPairs>([&](int p) FUSELET_INLINED {
      const V low = combine<kPairs, kPairs - 1, 1>(kWithout[p], d);
      const V high = combine<kPairs, kPairs - 1, 1>(kWithout[p], d + 1);
      out[kFirst + 2 * p] = high + kPower[p][1] * low;
      out[kFirst + 2 * p + 1] = high - kPower[p][1] * low;
    });
    out[N - 1] = combine<kPairs + 1, kPairs, 1>(kWithout[kPairs], d);
  }
};

template <>
class Points<1> {
  using V = Vec<float>;

 public:
  static constexpr double scale(int) { return 1; }
  template <int>
  FUSELET_INLINE static void evaluate(const V (&in)[1], V (&out)[1]) {
    out[0] = in[0];
  }
  template <int>
  FUSELET_INLINE static void evaluate_transposed(const V (&in)[1], V (&out)[1]) {
    out[0] = in[0];
  }
  FUSELET_INLINE static void interpolate_transposed(const V (&in)[1], V (&out)[1]) { out[0] = in[0]; }
};

}  // namespace fl::cpu::FUSELET_ISA
