#pragma once

#include "threads.h"

namespace stand_in {

inline constexpr int kSharedBytes = 227 << 10;
inline constexpr int kMostThreads = 1024;

/// Runs the block that `blockIdx` and `blockDim` describe. Returns the reason for a fault, or null.
const char* run_block(const Entry& kernel, const void* parameter);

}  // namespace stand_in
