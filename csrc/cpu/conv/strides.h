// Loads of every second or third element, in the shuffles that are cheap: those within 128-bit blocks, and
// those across them that move pairs or take a single vector. They read up to `Stride` vectors.
#pragma once

#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {
namespace strides {

inline constexpr int kStep = kLanes<float>;

template <int Phase>
struct HalvesInBlocks {
  static constexpr int lane(int i) { return i % 4 / 2 * kStep + i / 4 * 4 + i % 2 * 2 + Phase; }
};
struct EvenThenOdd {
  static constexpr int lane(int i) { return 2 * i % (kStep / 2) + i / (kStep / 4); }
};
/// No two of the wanted elements have the same lane, so blends bring them together.
template <int Vector>
struct ThirdsOf {
  static constexpr int lane(int i) { return (Vector * kStep + i) % 3 == 0 ? kStep + i : i; }
};
struct EveryThird {
  static constexpr int lane(int i) { return 3 * i % kStep; }
};

}  // namespace strides

/// Every `Stride`th lane of `vector(0)`, `vector(1)`, ..., in an order that `in_order` undoes. A stride of
/// 2 may start at lane 1.
template <int Stride, int Phase = 0, class F>
FUSELET_INLINE auto pick_every(const F& vector) {
  using namespace strides;
  if constexpr (Stride == 1)
    return vector(0);
  else if constexpr (Stride == 2)
    return shuffle<HalvesInBlocks<Phase>, kStep>(vector(0), vector(1));
  else
    return shuffle<ThirdsOf<2>, kStep>(shuffle<ThirdsOf<1>, kStep>(vector(0), vector(1)), vector(2));
}

template <int Stride>
FUSELET_INLINE Vec<float> load_every(const float* from) {
  return opaque(pick_every<Stride>([&](int i) FUSELET_INLINED { return load(from + i * kLanes<float>); }));
}

template <int Stride>
FUSELET_INLINE Vec<float> in_order(Vec<float> picked) {
  using namespace strides;
  if constexpr (Stride == 2)
    return (Vec<float>)shuffle<EvenThenOdd, kStep / 2>((Vec<double>)picked, Vec<double>{});
  return Stride == 3 ? shuffle<EveryThird, kStep>(picked, picked) : picked;
}

}  // namespace fl::cpu::FUSELET_ISA
