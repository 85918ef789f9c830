#include "graph/buffer.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/sanitizer.h"

namespace fl {
namespace {

constexpr int64_t kAlwaysCachedBytes = int64_t{64} << 20;
// A block above this share of the device goes straight back, since others may need the memory.
constexpr int64_t kLargestCachedShare = 16;
constexpr size_t kPreferenceSearchDepth = 256;

// Sixteen classes for each power of two: blocks fit again when shapes vary a little, and waste at most 6%.
int64_t size_class(int64_t bytes) {
  const int64_t power = std::bit_floor(static_cast<uint64_t>(bytes));
  return round_up(bytes, std::max(kBufferAlignment, power / 16));
}

}  // namespace

Buffer::Buffer(BufferPool& pool, std::byte* address, int64_t capacity)
    : pool_(pool), address_(address), capacity_(capacity) {
  join_ring(pool.buffers_);
}

Buffer::Buffer(Ref<Buffer> owner, std::byte* address, int64_t bytes)
    : whole(owner->whole ? owner->whole : owner), pool_(owner->pool_), address_(address), capacity_(bytes) {}

Buffer::~Buffer() {
  if (!whole) pool_.recycle(address_, capacity_);
}

Ref<Buffer> BufferPool::allocate(int64_t bytes, const std::byte* preferred) {
  const int64_t capacity = kAddressSanitizer ? bytes + kBufferSlack : size_class(bytes + kBufferSlack);
  std::byte* address;
  if (std::vector<std::byte*>& blocks = free_[capacity]; blocks.empty()) {
    address = allocate_new(capacity);
  } else {
    const auto recent = blocks.end() - std::min(blocks.size(), preferred ? kPreferenceSearchDepth : 0);
    if (auto block = std::find(recent, blocks.end(), preferred); block != blocks.end())
      std::swap(*block, blocks.back());
    address = blocks.back();
    blocks.pop_back();
    cached_ -= capacity;
  }
  in_use_ += capacity;
  peak_in_use_ = std::max(peak_in_use_, in_use_);
  return make_ref<Buffer>(*this, address, capacity);
}

std::byte* BufferPool::allocate_new(int64_t capacity) {
  // A miss beside a cache larger than the program ever used means that its shapes have moved on.
  if (cached_ > std::max(kAlwaysCachedBytes, peak_in_use_)) release_cached();
  if (std::byte* address = backend_.allocate(capacity)) return address;
  release_cached();
  if (std::byte* address = backend_.allocate(capacity)) return address;
  fail(ErrorKind::Memory, "out of memory on ", device_, ": cannot allocate ", capacity, " bytes, with ",
       in_use_, " of ", backend_.memory_bytes(), " bytes in use");
}

void BufferPool::recycle(std::byte* address, int64_t capacity) {
  in_use_ -= capacity;
  if (kAddressSanitizer || capacity > backend_.memory_bytes() / kLargestCachedShare)
    return backend_.release(address, capacity);
  free_[capacity].push_back(address);
  cached_ += capacity;
}

void BufferPool::release_cached() {
  for (auto& [capacity, blocks] : free_) {
    for (std::byte* address : blocks) backend_.release(address, capacity);
    blocks.clear();
  }
  cached_ = 0;
  peak_in_use_ = in_use_;
}

void BufferPool::release_derived() {
  for (RingLink* link = buffers_.next_in_ring(); link != &buffers_; link = link->next_in_ring())
    static_cast<Buffer*>(link)->derived.reset();
}

}  // namespace fl
