// Convolution as a product whose left factor is never built: its rows are the pixels of a box, its depth is
// (tap, channel), and `TableProduct` finds each element in the source through two tables of offsets. The
// weight gradient swaps the two tables. Vectors run along the target's channels.
#pragma once

#include "cpu/conv/windows.h"
#include "cpu/matmul/panel.h"
#include "cpu/matmul/table_product.h"

namespace fl::cpu::FUSELET_ISA {

/// A box's source and target should stay in L2.
inline constexpr int64_t kBoxBytes = 128 << 10;
inline constexpr int64_t kMinPixels = 48, kMaxPixels = 1024;

/// Of a packed panel of the target's channels.
template <class T>
int64_t panel_width(const Correlation& problem) {
  return std::min<int64_t>(kTileColumns<T>, round_up(problem.target.channels, kLanes<T>));
}

/// The fewest images that fill one of these boxes reasonably.
inline int64_t images_to_fill(const Correlation& problem, const Boxes& boxes) {
  return ceil_div(std::min(kMinPixels, volume(boxes.largest())) * problem.counts[0], volume(problem.counts));
}

}  // namespace fl::cpu::FUSELET_ISA
