// Moves lanes in a pattern that is known only at run time.
#pragma once

#include "cpu/vector.h"

namespace fl::cpu::FUSELET_ISA {

/// Lane i of the result is lane `lanes[i]` of `v`, modulo the length.
template <class V>
FUSELET_INLINE V permute(V v, MaskOf<V> lanes) {
#if defined(__clang__)
  V result;
  for (int i = 0; i < kLengthOf<V>; ++i) result[i] = v[lanes[i] & (kLengthOf<V> - 1)];
  return result;
#else
  return __builtin_shuffle(v, lanes);
#endif
}

}  // namespace fl::cpu::FUSELET_ISA
