#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace fl::cuda {

/// Pinned host memory that the host fills and queued work reads, in order. It is a ring of segments, and the
/// host waits only when it comes round to a segment that the GPU has not finished with.
class PinnedRing {
 public:
  /// A segment is left once `segment_bytes` of it are used.
  PinnedRing(CUstream stream, int64_t segment_bytes, int64_t largest_item);

  int64_t size() const { return kSegments * pitch_; }
  int64_t head_offset() const { return head_ - memory_; }
  /// Where the next item goes.
  std::byte* head() const { return head_; }
  /// Where the one after it will go, if the next takes `bytes`.
  std::byte* head_after(int64_t bytes) const;
  /// Call this when the work that reads the item at the head has been queued.
  void advance(int64_t bytes);

 private:
  static constexpr int kSegments = 4;

  int segment_of(const std::byte* address) const { return (address - memory_) / pitch_; }

  CUstream stream_;
  int64_t segment_bytes_, pitch_;
  std::byte *memory_, *head_;
  std::array<CUevent, kSegments> consumed_;
};

}  // namespace fl::cuda
