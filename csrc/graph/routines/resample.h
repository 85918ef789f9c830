#pragma once

#include <cstdint>

#include "formulas/geometry.h"

namespace fl {

/// y[n, d, h, w, c] = sum over i, j, k of D[d, i] H[h, j] W[w, k] x[n, i, j, k, c], in float32 or float64.
///
/// Inputs: x, and the int64 `starts`, int64 `sources` and `weights` of the three sparse matrices. Their rows
/// are numbered in one run, and row r has the entries from starts[r] up to starts[r + 1].
struct ResampleAttributes {
  int64_t batch, channels;
  int64_t input[kSpatialAxes], output[kSpatialAxes];
};

}  // namespace fl
