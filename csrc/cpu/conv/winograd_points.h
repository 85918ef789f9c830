// Winograd's minimal filtering along one axis. With N points, a filter g of R taps and N inputs d give N - R
// + 1 outputs of the correlation in N multiplications:
//
//   y = A' ((S G g) * (B' d))
//
// G and A evaluate a polynomial at the points, B interpolates, and the diagonal S holds the interpolation's
// denominators. The points are 0 (if N is even), pairs +p and -p, and infinity, in that order. Pairs share
// half of their arithmetic, and p = 1 / sqrt(2), sqrt(2) round less than the usual 1, 2.
#pragma once

#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

template <int N>
class Points {
  static_assert(N >= 4 && N <= 6);
  using V = Vec<float>;
  static constexpr int kFirst = N % 2 == 0, kPairs = (N - 1) / 2;

  static constexpr double square(int pair) { return kPairs == 1 ? 1 : pair == 0 ? 0.5 : 2; }

  /// A pair's positive point, raised to at most the third power.
  static constexpr float power(int pair, int exponent) {
    const double point = kPairs == 1 ? 1 : 1.4142135623730951 * (pair == 0 ? 0.5 : 1);
    return (exponent & 1 ? point : 1) * (exponent & 2 ? square(pair) : 1);
  }

 public:
  /// S: one over the product of a point's distances from the other finite ones.
  static constexpr double scale(int i) {
    if (i == N - 1) return 1;
    if (i < kFirst) return kPairs == 1 ? -1 : 1;
    const int pair = (i - kFirst) / 2;
    const double others = kPairs == 1 ? 1 : square(pair) - square(1 - pair);
    return 1 / (2 * others * (kFirst ? square(pair) : i % 2 ? -power(pair, 1) : power(pair, 1)));
  }

  /// G or A, from M coefficients to N values.
  template <int M>
  FUSELET_INLINE static void evaluate(const V (&in)[M], V (&out)[N]) {
    if constexpr (kFirst) out[0] = in[0];
    unrolled<kPairs>([&](int p) FUSELET_INLINED {
      V even = in[0], odd = in[1];
      if constexpr (M > 2) even += power(p, 2) * in[2];
      if constexpr (M > 3) odd += power(p, 2) * in[3];
      out[kFirst + 2 * p] = even + power(p, 1) * odd;
      out[kFirst + 2 * p + 1] = even - power(p, 1) * odd;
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
        sum += power(p, m) * (m % 2 ? plus - minus : plus + minus);
      });
      out[m] = sum;
    });
  }

  /// B'. Each row holds the coefficients of the product of (x - q) over the other finite points q.
  FUSELET_INLINE static void interpolate_transposed(const V (&in)[N], V (&out)[N]) {
    const auto all_pairs = [](const V* d) FUSELET_INLINED {
      if constexpr (kPairs == 1)
        return d[2] - d[0];
      else
        return d[4] + d[0] - 2.5f * d[2];
    };
    const V* d = in + kFirst;
    if constexpr (kFirst) out[0] = all_pairs(in);
    unrolled<kPairs>([&](int p) FUSELET_INLINED {
      V low = d[0], high = d[1];
      if constexpr (kPairs == 2) low = d[2] - power(1 - p, 2) * low, high = d[3] - power(1 - p, 2) * high;
      out[kFirst + 2 * p] = high + power(p, 1) * low;
      out[kFirst + 2 * p + 1] = high - power(p, 1) * low;
    });
    out[N - 1] = all_pairs(d);
  }
};

}  // namespace fl::cpu::FUSELET_ISA
