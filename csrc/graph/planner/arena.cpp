// Packs temporary slots into one range of memory.
#include <algorithm>
#include <map>
#include <set>

#include "graph/planner/blocks.h"
#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

class BestFit {
 public:
  int64_t allocate(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(by_offset_.find(offset));
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = absorb_gap_before(top_);
    top_ = offset + bytes;
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    int64_t end = offset + bytes;
    if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
      end += next->second;
      remove(next);
    }
    offset = absorb_gap_before(offset);
    add(offset, end - offset);
  }

  int64_t top() const { return top_; }

 private:
  using Gaps = std::map<int64_t, int64_t>;

  // Removes the gap that ends at `offset`, if there is one, and returns where it began.
  int64_t absorb_gap_before(int64_t offset) {
    auto gap = by_offset_.lower_bound(offset);
    if (gap == by_offset_.begin()) return offset;
    const auto [start, size] = *--gap;
    if (start + size != offset) return offset;
    remove(gap);
    return start;
  }

  void add(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void remove(Gaps::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  Gaps by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

// Replays the steps against an allocator. It tends to reuse memory that is still in cache.
int64_t pack_in_order(std::vector<Block>& blocks) {
  BestFit allocator;
  std::multimap<size_t, const Block*> by_last_step;
  for (Block& block : blocks) {
    for (auto old = by_last_step.begin(); old != by_last_step.end() && old->first < block.first_step;
         old = by_last_step.erase(old))
      allocator.release(old->second->offset, old->second->bytes);
    block.offset = allocator.allocate(block.bytes);
    by_last_step.emplace(block.last_step, &block);
  }
  return allocator.top();
}

// Puts each block as low as the larger ones allow. It wastes less, but takes quadratic time.
int64_t pack_by_size(std::vector<Block>& blocks) {
  std::ranges::stable_sort(blocks, std::greater(), &Block::bytes);
  std::vector<const Block*> by_offset;
  int64_t top = 0;
  for (Block& block : blocks) {
    block.offset = 0;
    for (const Block* other : by_offset) {
      if (other->last_step < block.first_step || block.last_step < other->first_step) continue;
      if (other->offset >= block.offset + block.bytes) break;
      block.offset = std::max(block.offset, other->offset + other->bytes);
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, block.offset, {}, &Block::offset), &block);
    top = std::max(top, block.offset + block.bytes);
  }
  return top;
}

}  // namespace

void place_in_arena(Plan& plan, const Traits& traits) {
  constexpr int64_t kToleratedWaste = 2 << 20;
  constexpr size_t kMostBlocksBySize = 4096;
  std::vector<Block> blocks = find_blocks(plan, traits);
  plan.arena_bytes = pack_in_order(blocks);
  if (blocks.size() <= kMostBlocksBySize && plan.arena_bytes > find_peak(blocks).bytes + kToleratedWaste) {
    std::vector<Block> sorted = blocks;
    if (const int64_t bytes = pack_by_size(sorted); bytes < plan.arena_bytes)
      plan.arena_bytes = bytes, blocks = std::move(sorted);
  }
  for (const Block& block : blocks)
    for (SlotId slot : block.slots) plan.slots[slot].offset = block.offset;
}

}  // namespace fl::planner
