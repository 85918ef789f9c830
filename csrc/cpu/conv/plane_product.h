// A product whose vectors run along images instead of channels, so that no count of channels wastes a lane:
//
//   target[k * target_step + targets[i]] = sum over d of weight(d, k) * source[sources[i] + taps[d]]
//
// Both sides are whole vectors. d runs over the taps of some of the source's channels.
#pragma once

#include <vector>

#include "cpu/matmul/panel.h"
#include "cpu/matmul/prefetcher.h"

namespace fl::cpu::FUSELET_ISA {

/// Sums in a tile, which leaves a quarter of the registers for the factors.
inline constexpr int kPlaneSums = kVectorRegisters * 3 / 4;
/// The target's channels in one product, and in one of its gradients.
inline constexpr int kMostPlanes = std::max(6, kLanes<float> * 3 / 4), kMostGradientPlanes = 3;
inline constexpr int kMostPlaneVectors = 8;

/// Those of a tile with so many channels.
constexpr int plane_vectors(int channels) {
  return std::min(kPlaneSums / channels, channels > 3 ? 4 : kMostPlaneVectors);
}

/// Repeats the last entry of `sources` or `targets`, so that the last tile can be a whole one.
inline void pad_for_tiles(std::vector<int64_t>& places) {
  places.resize(places.size() + kMostPlaneVectors, places.back());
}

struct PlaneProduct {
  const float* source;
  const int64_t *sources, *taps;
  float* target;
  const int64_t* targets;
  int64_t target_step;
  /// weight(d, k) lies at `(d * channels + k) * weight_step`. It is one number if that step is 1, and
  /// otherwise a vector, with a number for each lane.
  float* weights;
  int64_t weight_step;
  int64_t vectors, depth, channels;
};

/// Replaces the target or adds to it. It takes a step of `ahead` for each tile.
void multiply(const PlaneProduct& product, bool accumulate, Prefetcher& ahead);
/// Adds to each weight the sum over i of its target times its source.
void add_weight_gradient(const PlaneProduct& product, Prefetcher& ahead);

}  // namespace fl::cpu::FUSELET_ISA
