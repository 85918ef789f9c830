#pragma once

#include <cuda.h>

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/runtime/compiler.h"

namespace fl::cuda {

/// Whoever drops the last reference must first wait for its launches.
class LoadedKernel {
 public:
  LoadedKernel(const std::string& name, const std::string& cubin, int shared_bytes);
  CUfunction function() const { return function_; }

 private:
  std::unique_ptr<CUmod_st, decltype(&cuModuleUnload)> module_;
  CUfunction function_;
};

/// The kernels that one device's plans use. A kernel is unloaded with the last plan that uses it.
class KernelCache {
 public:
  explicit KernelCache(const DeviceInfo& device) : device_(device) {}

  /// Compiles the missing ones in parallel.
  std::vector<std::shared_ptr<LoadedKernel>> get(std::span<const KernelSource> sources);
  int64_t compilations() const { return compilations_; }

 private:
  const DeviceInfo& device_;
  std::unordered_map<std::string, std::weak_ptr<LoadedKernel>> loaded_;
  int64_t compilations_ = 0;
};

}  // namespace fl::cuda
