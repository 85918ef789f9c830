// A product whose vectors run along images instead of channels, so that no count of channels wastes a lane:
//
//   target[k * target_step + targets[i]] = sum over d of weight(d, k) * source[sources[i] + taps[d]]
//
// Both sides are whole vectors. d runs over the taps of some of the source's channels.
#pragma once

#include "cpu/matmul/panel.h"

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

/// Where the vectors of a product lie. Both tables repeat their last entry `kMostPlaneVectors` times, so that
/// the last tile can be a whole one.
struct Places {
  const int64_t *sources, *targets;
  int64_t vectors;
};

struct PlaneProduct {
  const float* source;
  const int64_t* taps;
  float* target;
  int64_t target_step;
  /// weight(d, k) lies at `(d * channels + k) * weight_step`. It is one number if that step is 1, and
  /// otherwise a vector, with a number for each lane.
  float* weights;
  int64_t weight_step;
  Places places;
  int64_t depth, channels;
};

/// Passes sums on from one product to the next, where the depth is cut into several.
struct Carry {
  float* sums;
  bool is_first, is_last;

  static int64_t size(int64_t vectors, int64_t channels) {
    return (vectors + kMostPlaneVectors) * channels * kLanes<float>;
  }
};

/// The last product writes the target.
void multiply(const PlaneProduct& product, Carry carry);
/// Adds to each weight the sum over i of its target times its source.
void add_weight_gradient(const PlaneProduct& product);

}  // namespace fl::cpu::FUSELET_ISA
