#include "cuda/runtime/uploader.h"

#include <algorithm>
#include <cstring>

#include "cuda/runtime/driver.h"

namespace fl::cuda {
namespace {

constexpr int64_t kChunkBytes = 2 << 20, kSegmentBytes = 2 << 20;
/// A smaller upload takes no longer than the extra copy would.
constexpr int64_t kOverlappedBytes = 256 << 10;

}  // namespace

Uploader::Uploader(Context& context) : context_(context), ring_(context.stream, kSegmentBytes, kChunkBytes) {
  FUSELET_DRIVER(cuMemAlloc, &twin_, ring_.size());
  FUSELET_DRIVER(cuEventCreate, &arrived_, CU_EVENT_DISABLE_TIMING);
}

void Uploader::upload(std::byte* device, const std::byte* host, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  for (int64_t done = 0; done < bytes; done += kChunkBytes) {
    const int64_t chunk = std::min(bytes - done, kChunkBytes);
    std::memcpy(ring_.head(), host + done, chunk);
    queue_head(device + done, chunk);
    ring_.advance(chunk);
  }
}

void Uploader::queue_head(std::byte* device, int64_t bytes) {
  const CUstream stream = context_.stream;
  if (bytes < kOverlappedBytes || FUSELET_IMPORT(Driver, cuStreamQuery)(stream) != CUDA_ERROR_NOT_READY)
    return FUSELET_DRIVER(cuMemcpyHtoDAsync, device_pointer(device), ring_.head(), bytes, stream);
  const CUdeviceptr landing = twin_ + ring_.head_offset();
  FUSELET_DRIVER(cuMemcpyHtoDAsync, landing, ring_.head(), bytes, context_.upload_stream);
  FUSELET_DRIVER(cuEventRecord, arrived_, context_.upload_stream);
  FUSELET_DRIVER(cuStreamWaitEvent, stream, arrived_, 0);
  FUSELET_DRIVER(cuMemcpyDtoDAsync, device_pointer(device), landing, bytes, stream);
}

}  // namespace fl::cuda
