#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace fl::cpu {

/// Aligned to `kBufferAlignment` and followed by `kBufferSlack`, or null. Large blocks get huge pages.
std::byte* allocate_memory(int64_t bytes);
void release_memory(std::byte* address, int64_t bytes) noexcept;

int64_t physical_memory_bytes();

/// The scratch memory of kernels, which all plans share.
class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  ~Workspace() { release(); }

  /// Loses the contents if it has to grow. Throws if it cannot.
  std::byte* reserve(int64_t bytes);
  void release() noexcept;
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* data_ = nullptr;
  std::atomic<int64_t> bytes_ = 0;
};

}  // namespace fl::cpu
