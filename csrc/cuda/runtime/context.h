#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <string>

#include "cuda/commands.h"
#include "cuda/kernels/status.h"
#include "cuda/runtime/kernel_cache.h"
#include "cuda/runtime/pinned_ring.h"

namespace fl::cuda {

inline constexpr int64_t kCounterCapacity = 1 << 18;
inline constexpr int64_t kLargestArgumentBlock = 1 << 20;

/// What the plans of one device share. They run one after another, so they can share all scratch memory. Like
/// the driver's primary context, which it uses, it lasts as long as the process.
struct Context {
  /// Throws if the device is missing or too old.
  static Context& of_device(int index);

  /// Returns null if the device is full.
  std::byte* try_allocate(int64_t bytes);
  void release(std::byte* address);
  void reserve_workspace(int64_t bytes);
  void synchronize();

  const CUcontext handle;
  const std::string name;
  const int64_t memory_bytes;
  const DeviceInfo info;
  const bool uses_graphs;

  const CUstream stream;
  const CUstream upload_stream;
  /// A graph is captured apart from `stream`, which another thread may upload on meanwhile.
  const CUstream capture_stream;
  /// Held during a capture, which freeing memory or waiting for the whole context would break.
  std::mutex capture_mutex;

  KernelCache kernels;
  PinnedRing argument_ring;
  std::byte* const argument_cursor;  ///< The GPU's own note of the ring's head.
  std::byte* const argument_block;
  std::byte* const counters;
  std::byte* const status;
  FailureReport* failure_report;
  std::byte* workspace = nullptr;
  int64_t workspace_bytes = 0;

  int64_t graphs_captured = 0, graphs_launched = 0;

 private:
  Context(int index, CUdevice device, CUcontext handle);
  std::byte* allocate_zeros(int64_t bytes);
};

}  // namespace fl::cuda
