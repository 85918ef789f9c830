#include "cuda/runtime/pinned_ring.h"

#include "cuda/runtime/driver.h"
#include "graph/plan.h"

namespace fl::cuda {

PinnedRing::PinnedRing(CUstream stream, int64_t segment_bytes, int64_t largest_item)
    : stream_(stream), segment_bytes_(segment_bytes), pitch_(segment_bytes + largest_item) {
  void* memory;
  FUSELET_DRIVER(cuMemHostAlloc, &memory, size(), CU_MEMHOSTALLOC_DEVICEMAP);
  head_ = memory_ = static_cast<std::byte*>(memory);
  for (CUevent& event : consumed_) FUSELET_DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
}

std::byte* PinnedRing::head_after(int64_t bytes) const {
  const int segment = segment_of(head_);
  std::byte* next = head_ + round_up(bytes, kBufferAlignment);
  if (next < memory_ + segment * pitch_ + segment_bytes_) return next;
  return memory_ + (segment + 1) % kSegments * pitch_;
}

void PinnedRing::advance(int64_t bytes) {
  const int left = segment_of(head_);
  head_ = head_after(bytes);
  const int entered = segment_of(head_);
  if (entered == left) return;
  FUSELET_DRIVER(cuEventRecord, consumed_[left], stream_);
  FUSELET_DRIVER(cuEventSynchronize, consumed_[entered]);
}

}  // namespace fl::cuda
