// Products with binary rows of which many entries are 1, by the method of the Four Russians. All 16 sums of
// each four rows of the right factor are tabulated, and a row of the left factor then adds one in place of up
// to four.
#pragma once

#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int kQuartet = 4, kSubsets = 1 << kQuartet;
/// The size of a table, which stays in L1.
inline constexpr int kTableQuartets = 8, kTableVectors = 4;

/// Gives each four entries a byte, with their bits in its upper half, from where addressing scales them for
/// free. Zeros fill the last table's worth.
template <class T>
void encode_quartets(const T* bits, int64_t size, uint8_t* codes) {
  int64_t i = 0;
  for (; i + kQuartet <= size; i += kQuartet)
    codes[i / kQuartet] = int(16 * bits[i] + 32 * bits[i + 1] + (64 * bits[i + 2] + 128 * bits[i + 3]));
  for (int64_t q = i / kQuartet; q < round_up(ceil_div(size, kQuartet), kTableQuartets); ++q) codes[q] = 0;
  for (; i < size; ++i) codes[i / kQuartet] += int(bits[i]) * 16 << i % kQuartet;
}

template <class T, int Vectors>
class SubsetSums {
 public:
  /// Of the first `depth` rows, or as many as it holds.
  SubsetSums(const T* rows, int64_t step, int64_t depth) {
    for (int q = 0; q < kTableQuartets; ++q) {
      const T* from[kQuartet];
      unrolled<kQuartet>([&](int k) FUSELET_INLINED {
        from[k] = opaque(rows + std::min<int64_t>(q * kQuartet + k, depth - 1) * step);
      });
      unrolled<kQuartet * Vectors>([&](int i) FUSELET_INLINED {
        if (i % Vectors * kVectorBytes % 64 == 0)
          __builtin_prefetch(from[i / Vectors] + kTableQuartets * kQuartet * step + i % Vectors * kLanes<T>,
                             0, 2);
      });
      Vec<T>(*sums)[kTableVectors] = opaque(+sums_[q]);
      unrolled<Vectors>([&](int j) FUSELET_INLINED {
        Vec<T> row[kQuartet], low[4], high[4];
        unrolled<kQuartet>([&](int k) FUSELET_INLINED { row[k] = load(from[k] + j * kLanes<T>); });
        low[0] = high[0] = Vec<T>{};
        low[1] = row[0], low[2] = row[1], low[3] = row[0] + row[1];
        high[1] = row[2], high[2] = row[3], high[3] = row[2] + row[3];
        unrolled<kSubsets>([&](int s) FUSELET_INLINED {
          sums[s][j] = s < 4 ? low[s] : s % 4 == 0 ? high[s / 4] : low[s % 4] + high[s / 4];
        });
      });
    }
  }

  /// `codes` has a byte for each quartet. The loop is bound by loads, so it spends none on addresses.
  FUSELET_INLINE Tile<T, 1, Vectors> product(uint64_t codes) const {
    const char* table = reinterpret_cast<const char*>(sums_);
    Tile<T, 1, Vectors> total;
    unrolled<kTableQuartets>([&](int q) FUSELET_INLINED {
      const char* subset = opaque(table + (codes >> 8 * q & 0xff) * (sizeof sums_[0][0] / 16));
      const auto* sum = reinterpret_cast<const Vec<T>*>(subset + q * sizeof sums_[0]);
      total.each([&](int, int j, Vec<T>& to) FUSELET_INLINED { to = q == 0 ? sum[j] : to + sum[j]; });
    });
    return total;
  }

 private:
  alignas(64) Vec<T> sums_[kTableQuartets][kSubsets][kTableVectors];
};

}  // namespace fl::cpu::FUSELET_ISA
