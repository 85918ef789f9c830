// The Winograd transforms, along the width or along both height and width. Vectors run along the channels.
//
// Transformed tiles are stored as [slab][tile][point][16 channels], where a slab is one cache line's worth of
// channels. A transform thus sweeps through memory, and the strided reads are left to the products, which
// have the time to prefetch them.
#pragma once

#include <span>

#include "cpu/conv/correlation.h"
#include "cpu/matmul/ending.h"
#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int64_t kSlab = 16;
/// The least room for a tile: a line for each point, one to spare, and an odd number in all, so that tiles
/// spread over all cache sets.
constexpr int64_t tile_pitch(int points) { return ((points + 1) | 1) * kSlab; }

inline constexpr int kMostPoints = 49, kMostTaps = 25;

/// Tiles `first` to `first + count` of a grid of `extents`, in row-major order.
struct TileRun {
  Point extents;
  int64_t first, count;
  int64_t pitch;  ///< Of the transformed tiles.
};

/// The pixels `origin + i * steps` of some images, for output positions i.
struct View {
  Point size, strides, origin, steps;
  /// The outputs of a tile lie this far apart, so that a dilated filter sees neighbours. That many tiles
  /// interleave.
  Point spacing;
};

/// F(outputs, taps) along one axis. With one point it leaves the axis alone.
struct Filtering {
  int points, taps;

  constexpr int outputs() const { return points - taps + 1; }
};

/// One choice of tile and filter size.
struct Transforms {
  Filtering down, across;

  int points() const { return down.points * across.points; }
  int taps() const { return down.taps * across.taps; }
  /// The estimate for one point of some channels. Wide vectors gain less, as L2 sets the pace.
  double cycles(int64_t channels) const {
    return (down.points > 1 ? 4.2 : 3.4) * round_up(channels, kLanes<float>) / std::min(kLanes<float>, 12);
  }

  /// Pixels outside the images are read from `zeros`, which spans a tile's row. Spare channels get garbage.
  using Load = void (*)(const View& view, const float* images, int64_t channels, const TileRun& tiles,
                        const float* zeros, float* slabs);
  Load load_inputs;   ///< B' x B
  Load load_outputs;  ///< A y A'
  /// A' m A, and the epilogue.
  void (*store_outputs)(const float* slabs, const TileRun& tiles, const View& view, float* images,
                        int64_t channels, const Ending<float>& ending);

  /// Maps `count` elements of each tap or point, which start a step apart.
  using Filter = void (*)(const float* from, int64_t from_step, int64_t count, float* to, int64_t to_step);
  Filter filter;           ///< S G w G' S
  Filter filter_gradient;  ///< G' S m S G
};

/// From the most accurate to the least.
extern const std::span<const Transforms> kTransforms;

}  // namespace fl::cpu::FUSELET_ISA
