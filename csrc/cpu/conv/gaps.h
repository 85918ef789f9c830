#pragma once

#include "cpu/conv/algorithm.h"

namespace fl::cpu::FUSELET_ISA {

/// Gives some channels of every target pixel of a box the value of those that no tap reaches.
template <class T>
void fill_gaps(const Correlation& problem, const Operands<T>& operands, const Box& box, Range channels) {
  const Images& target = problem.target;
  Point first, size;
  for (int i = 0; i < kAxes; ++i) {
    first[i] = box.first[i] * problem.steps[i];
    size[i] = i == 0 ? box.size[i] : std::min(box.size[i] * problem.steps[i], target.size[i] - first[i]);
  }
  const int64_t pitch = target.strides[kWidth];
  const bool plain = operands.ending.is_plain();
  for_each_row(size, [&](const Point& row) {
    int64_t pixel = dot(first, target.strides) + dot(row, target.strides);
    if (plain && channels.size() == pitch)
      return void(std::fill_n(operands.target + pixel, size[kWidth] * pitch, 0));
    for (int64_t w = 0; w < size[kWidth]; ++w, pixel += pitch) {
      for (int64_t c = channels.begin; c < channels.end; c += kLanes<T>) {
        Tile<T, 1, 1> zero{};
        operands.ending.apply(zero, c, [&](int) { return pixel + c; });
        store_lanes(operands.target + pixel + c, zero.sums[0][0],
                    std::min<int64_t>(kLanes<T>, channels.end - c));
      }
    }
  });
}

}  // namespace fl::cpu::FUSELET_ISA
