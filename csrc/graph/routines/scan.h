#pragma once

#include <cstdint>

#include "formulas/scan.h"

namespace fl {

/// Running totals along the middle axis of x[outer, length, inner], from its end if `reversed`. The result
/// has the same shape. int64, float32 or float64.
struct ScanAttributes {
  ScanKind kind;
  int64_t outer, length, inner, reversed;
};

}  // namespace fl
