#pragma once

#include <mutex>

#include "cuda/runtime/context.h"

namespace fl::cuda {

/// Copies host memory to the device through a pinned ring, without waiting.
///
/// Queued work may still use the destination. So when the GPU is busy, a large upload crosses the bus at once
/// into a twin of the ring on the device, and only the short copy from there takes its turn.
class Uploader {
 public:
  explicit Uploader(Context& context);

  /// The context must be current.
  void upload(std::byte* device, const std::byte* host, int64_t bytes);

 private:
  void queue_head(std::byte* device, int64_t bytes);

  Context& context_;
  std::mutex mutex_;
  PinnedRing ring_;
  CUdeviceptr twin_;
  CUevent arrived_;
};

}  // namespace fl::cuda
