#pragma once

#include <span>
#include <string>

#include "threads.h"

namespace stand_in {

struct HostKernel {
  std::string name, source;
  const Entry* entry = nullptr;
  bool optimized = false;
  double seconds_run = 0;
};

/// Sets the entries. Starting the compiler costs more than a small kernel does, so those that are not cached
/// on disk make one translation unit. Returns false if the compiler fails.
bool load_kernels(std::span<HostKernel* const> kernels, bool optimize);

}  // namespace stand_in
