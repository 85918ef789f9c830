#pragma once

#include <cstdint>
#include <vector>

namespace fl::cpu::FUSELET_ISA {

/// A `Panel`'s table for evenly spaced rows or depths.
inline std::vector<int64_t> multiples(int64_t count, int64_t step) {
  std::vector<int64_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

}  // namespace fl::cpu::FUSELET_ISA
