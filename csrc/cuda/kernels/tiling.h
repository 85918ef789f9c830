// How a product out[m, n] = sum over k of a[m, k] b[n, k] is cut up. The host chooses, and the kernel obeys.
// An operand's index m or n is called its line, and k its depth.
#pragma once

#include "formulas/geometry.h"

namespace fl::cuda {

/// The results that one tensor-core instruction gives a warp.
inline constexpr int kFragmentM = 16, kFragmentN = 8;

/// The layout of b that warpgroups read.
inline constexpr int kSlabDepth = 32, kSlabAlignment = 1024, kSlabBuffers = 3;

enum class Unit {
  Exact,       ///< Ordinary multiply-adds.
  Warps,       ///< Tensor cores, in TF32 or bfloat16.
  Warpgroups,  ///< The tensor cores of sm_90a, in TF32. All warps lie along m.
};

/// How an operand travels from device memory to shared memory.
struct Staging {
  bool depth_contiguous;  ///< If not, neighbouring lines are neighbours in memory.
  int vector;             ///< Elements in one copy.
  /// If not zero, the operand is a convolution's windows, and is staged as the run of at most this many
  /// pixels that they cover. Each pixel is then copied once, and not once for each tap.
  int patch = 0;
  int buffers = 0;  ///< In shared memory.
};

struct Tiling {
  Unit unit;
  int fragments_m, fragments_n;   ///< Of one warp.
  int warps_m, warps_n, warps_k;  ///< Of one block. Warps along k sum different parts of the same results.
  int depth;                      ///< Of one stage.
  int stages;                     ///< One is multiplied while the others load.
  /// A convolution walks through all taps of this many channels before it goes on to the next channels.
  int chunk;
  Staging a, b;
  int out_vector;
  bool split;  ///< Blocks along y sum different ranges of k, and store unrounded partial results.

  FUSELET_FORMULA constexpr int tile_m() const { return warps_m * fragments_m * kFragmentM; }
  FUSELET_FORMULA constexpr int tile_n() const { return warps_n * fragments_n * kFragmentN; }
  FUSELET_FORMULA constexpr int threads() const { return warps_m * warps_n * warps_k * 32; }
};

/// The depth that a warp multiplies at a time.
FUSELET_FORMULA constexpr int depth_step(bool tensor_cores, int element_bytes) {
  return (tensor_cores ? 32 : 16) / element_bytes;
}

/// Pads a row in shared memory so that a warp's reads avoid bank conflicts. Eight rows are read in pieces of
/// 16 bytes, or four rows in pieces of eight elements, so the pitch is an odd number of pieces.
FUSELET_FORMULA constexpr int row_pitch(int length, bool depth_contiguous, int element_bytes) {
  const int piece = depth_contiguous ? 16 / element_bytes : 8;
  return ((length + piece - 1) / piece | 1) * piece;
}

/// Of the tile of sums in shared memory. Warpgroups store it in pieces of 16 bytes.
FUSELET_FORMULA constexpr int sums_pitch(Tiling tiling, int sum_bytes) {
  return row_pitch(tiling.tile_n(), tiling.unit == Unit::Warpgroups, sum_bytes);
}

/// The elements in one staged copy of an operand. A patch's pixels have `channels` each.
FUSELET_FORMULA constexpr int staged_elements(Staging staging, int lines, int depth, int channels,
                                              int element_bytes) {
  const int rows = staging.patch ? staging.patch : staging.depth_contiguous ? lines : depth;
  const int length = staging.patch ? channels : staging.depth_contiguous ? depth : lines;
  return rows * row_pitch(length, staging.depth_contiguous, element_bytes);
}

/// The length of the padded input along one axis of a patch.
FUSELET_FORMULA constexpr long long patch_extent(WindowAxis a) {
  const long long span = (a.kernel - 1) * a.dilation + 1;
  return (a.output - 1) * a.stride + (span > a.stride ? span : a.stride);
}

// The input gradient of a strided convolution falls into phases: inputs r, r + stride, r + 2 stride, ...
// meet the same taps, which are `tap_period` apart, so each phase is a convolution of y with stride 1.

FUSELET_FORMULA constexpr long long phase_count(WindowAxis a) {
  return a.stride < a.input ? a.stride : a.input;
}

FUSELET_FORMULA constexpr long long tap_period(WindowAxis a) {
  long long divisor = a.stride;
  for (long long rest = a.dilation; rest != 0;) {
    const long long next = divisor % rest;
    divisor = rest;
    rest = next;
  }
  return a.stride / divisor;
}

FUSELET_FORMULA constexpr bool phases_are_alike(WindowAxis a) {
  return tap_period(a) == a.stride && a.kernel % a.stride == 0;
}

/// The windows over y of the phase with the most taps, apart from their padding.
FUSELET_FORMULA constexpr WindowAxis phase_windows(WindowAxis a) {
  const long long period = tap_period(a);
  return {a.output, (a.input + a.stride - 1) / a.stride, (a.kernel + period - 1) / period, 1,
          0,        a.dilation * period / a.stride};
}

}  // namespace fl::cuda
