// Convolution as a product whose left factor is never built: its rows are the pixels of a box, its depth is
// (tap, channel), and `Panel` finds each element in the source through two tables of offsets. The weight
// gradient swaps the two tables. Vectors run along the target's channels.
//
// A depthwise layer is treated as one group in which each column reads its own channel.
#pragma once

#include "cpu/conv/windows.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {

/// A box's source and target should stay in L2.
inline constexpr int64_t kBoxBytes = 128 << 10;
inline constexpr int64_t kMinPixels = 48, kMaxPixels = 1024;

/// The channels of a problem, as the columns and depth of a product.
struct Channels {
  explicit Channels(const Correlation& p)
      : depthwise(p.groups > 1 && p.source.channels == 1 && p.target.channels == 1),
        groups(depthwise ? 1 : p.groups),
        depth(p.source.channels),
        columns(depthwise ? p.groups : p.target.channels),
        column_weights(depthwise ? p.group_weights : p.target.weight_stride) {}

  bool depthwise;
  int64_t groups, depth, columns, column_weights;
};

}  // namespace fl::cpu::FUSELET_ISA
