// Device memory that outlives a plan, and the cache that recycles it.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/ref.h"
#include "core/ring.h"
#include "graph/backend.h"

namespace fl {

class BufferPool;

/// Nothing overwrites a buffer while it has a second owner, so holding one pins its contents.
class Buffer : public Counted, private RingLink {
 public:
  Buffer(BufferPool& pool, std::byte* address, int64_t capacity);
  /// A part of another buffer, which it keeps alive and never overwrites.
  Buffer(Ref<Buffer> owner, std::byte* address, int64_t bytes);
  ~Buffer() override;

  std::byte* address() const { return address_; }
  int64_t capacity() const { return capacity_; }

  /// Only an evaluation may touch it while the buffer has an owner.
  std::unique_ptr<Derived> derived;
  /// Another library has had its address, and may write to it unseen.
  bool lent = false;
  /// Null unless this is a part of it.
  const Ref<Buffer> whole;

 private:
  friend class BufferPool;
  BufferPool& pool_;
  std::byte* address_;
  int64_t capacity_;
};

class BufferPool {
 public:
  BufferPool(Backend& backend, Device device) : backend_(backend), device_(device) {}

  /// Takes the block at `preferred` if that is free. Raises a memory error if the device is full.
  Ref<Buffer> allocate(int64_t bytes, const std::byte* preferred = nullptr);
  void release_cached();
  /// Of every buffer in use.
  void release_derived();

  int64_t bytes_in_use() const { return in_use_; }
  int64_t bytes_cached() const { return cached_; }

 private:
  friend class Buffer;
  std::byte* allocate_new(int64_t capacity);
  void recycle(std::byte* address, int64_t capacity);

  Backend& backend_;
  Device device_;
  RingLink buffers_;                                           ///< Those in use.
  std::unordered_map<int64_t, std::vector<std::byte*>> free_;  ///< By capacity.
  int64_t in_use_ = 0, peak_in_use_ = 0, cached_ = 0;
};

}  // namespace fl
