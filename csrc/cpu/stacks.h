// A stack is as many planes as a vector has lanes, transposed so that each vector holds one pixel of them
// all. Work on a stack wastes no lane, however narrow the planes are and whatever strides the windows take.
#pragma once

#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

using Square = Vec<float>[kLanes<float>];

/// Calls `body(first pixel, square)` until the squares cover `count` pixels of some planes that start `pitch`
/// apart. The lanes past `planes` are zero.
template <class F>
FUSELET_INLINE void stack_planes(const float* from, int64_t pitch, int planes, int64_t count, const F& body) {
  constexpr int lanes = kLanes<float>;
  for (int64_t first = 0; first < count; first += lanes) {
    Vec<float> square[lanes];
    if (planes == lanes) [[likely]]
      unrolled<lanes>([&](int i) FUSELET_INLINED { square[i] = load(from + i * pitch + first); });
    else
      unrolled<lanes>([&](int i) FUSELET_INLINED {
        square[i] = i < planes ? load(from + i * pitch + first) : Vec<float>{};
      });
    transpose<float>(square);
    body(first, square);
  }
}

/// Calls `put(plane, first pixel, vector, valid lanes)` for `count` pixels of a stack, some of them twice. It
/// reads at least a square.
template <class F>
FUSELET_INLINE void unstack_planes(const float* stack, int planes, int64_t count, const F& put) {
  constexpr int lanes = kLanes<float>;
  for (int64_t next = 0; next < count; next += lanes) {
    const int64_t first = std::min(next, std::max<int64_t>(count - lanes, 0));
    Vec<float> square[lanes];
    unrolled<lanes>([&](int i) FUSELET_INLINED { square[i] = load(stack + (first + i) * lanes); });
    transpose<float>(square);
    if (planes == lanes && count >= lanes) [[likely]] {
      unrolled<lanes>([&](int i) FUSELET_INLINED { put(i, first, square[i], lanes); });
      continue;
    }
    Vec<float> rows[lanes];
    unrolled<lanes>([&](int i) FUSELET_INLINED { rows[i] = square[i]; });
    for (int i = 0; i < planes; ++i) put(i, first, rows[i], std::min<int64_t>(count, lanes));
  }
}

inline void unstack_planes(const float* stack, int planes, int64_t count, float* to, int64_t pitch) {
  unstack_planes(
      stack, planes, count, [=](int plane, int64_t first, Vec<float> row, int valid) FUSELET_INLINED {
        float* const place = to + plane * pitch + first;
        // Planes that are shorter than a vector may spill over the next ones.
        store_lanes(place, row,
                    pitch == count && (planes - plane) * pitch >= kLanes<float> && count < kLanes<float>
                        ? kLanes<float>
                        : valid);
      });
}

}  // namespace fl::cpu::FUSELET_ISA
