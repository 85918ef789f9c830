// Finds the elements that a product need not skip.
#pragma once

#include <array>
#include <cstring>

#include "cpu/matmul/block.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {

/// The estimated cycles to look at an element, and to load and multiply a vector for a listed one. Vectors
/// narrower than AVX2's list without vector instructions, and their loads fall behind their multiply-adds.
inline constexpr double kListingCycles = kVectorBytes >= 32 ? 0.5 : 2,
                        kListedCycles = kVectorBytes >= 32 ? 0.6 : 0.85;

/// How many entries past its end the making of a list may spoil.
inline constexpr int64_t kListSlack = 8;

/// For each mask, the numbers of its set bits, a byte each.
inline constexpr auto kSetBits = [] {
  std::array<uint64_t, 256> table{};
  for (int mask = 0; mask < 256; ++mask)
    for (int bit = 7; bit >= 0; --bit)
      if (mask >> bit & 1) table[mask] = table[mask] << 8 | bit;
  return table;
}();

/// Lists the positions below `size` at which a formula is true or, if there are `values` to keep, not zero.
/// The formula reads its operands with a function that it is given, and so works for vectors too. Returns the
/// list's length.
template <class T, class At>
FUSELET_INLINE int list_nonzeros(int64_t size, const At& at, uint8_t* positions, auto values) {
  constexpr bool has_values = !std::is_null_pointer_v<decltype(values)>;
  int64_t count = 0;
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    uint64_t offsets = 0;
    for (int64_t i = 0; i < size; i += 8, offsets += 0x0808080808080808) {
      const auto x = at([&](const T* from) FUSELET_INLINED { return load<T, 8>(from + i); });
      const unsigned mask = _mm256_movemask_ps(has_values ? (__m256)(x != 0) : (__m256)x);
      const uint64_t lanes = kSetBits[mask], places = lanes + offsets;
      if constexpr (has_values)
        _mm256_storeu_ps(values + count,
                         _mm256_permutevar8x32_ps(x, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(lanes))));
      std::memcpy(positions + count, &places, sizeof places);
      count += __builtin_popcount(mask);
    }
    return count;
  }
#endif
  for (int64_t i = 0; i < size; ++i) {
    const auto x = at([&](const T* from) { return from[i]; });
    if constexpr (has_values) values[count] = x;
    positions[count] = i;
    count += x != 0;
  }
  return count;
}

/// Calls `body(row, elements)` with each row contiguous, and followed by zeros up to a whole vector.
/// `scratch` has room for as many such rows as a vector has lanes.
template <class F>
FUSELET_INLINE void for_each_padded_row(const Factor<float>& matrix, int64_t rows, int64_t length,
                                        float* scratch, const F& body) {
  const int64_t padded = round_up(length, kLanes<float>);
  for (int64_t first = 0; first < rows; first += kLanes<float>) {
    const int64_t count = std::min<int64_t>(kLanes<float>, rows - first);
    Factor<float> part = matrix.from(first, 0);
    if (part.column_step != 1 || padded != length) {
      pack(part.data, part.row_step, part.column_step, count, length, scratch, padded);
      part = {scratch, padded, 1};
    }
    for (int64_t i = 0; i < count; ++i) body(first + i, part.at(i, 0));
  }
}

/// Estimates the share of some elements, at least a vector's worth, that are not zero. They lie in `runs`
/// runs of `length`, which start `step` apart.
inline double sample_density(const float* data, int64_t runs, int64_t length, int64_t step) {
  constexpr int kSamples = 32;
  Vec<int32_t> counts{};
  // Multiples of these two fractions of 2^32 cover a square evenly, and fall in with no period of the data.
  for (uint32_t i = 1; i <= kSamples; ++i) {
    const auto place = [&](uint32_t fraction, int64_t size) {
      return static_cast<int64_t>(i * fraction * 0x1p-32 * size);
    };
    counts -=
        load(data + place(0xc13fa9a9, runs) * step + place(0x91e10da5, length - kLanes<float> + 1)) != 0;
  }
  return sum_lanes(counts) / double{kSamples * kLanes<float>};
}

/// Zero times infinity is NaN, so zeros may be skipped only if this holds of the other factor.
inline bool all_finite(const float* data, int64_t count) {
  const int64_t whole = count / kLanes<float> * kLanes<float>;
  const auto nans = [](Vec<float> x) { return (Vec<int32_t>)(x - x); };
  Vec<int32_t> flaws = nans(load_first(data + whole, count - whole));
#pragma GCC unroll 4
  for (int64_t i = 0; i < whole; i += kLanes<float>) flaws |= nans(load(data + i));
  return sum_lanes(flaws != 0) == 0;
}

}  // namespace fl::cpu::FUSELET_ISA
