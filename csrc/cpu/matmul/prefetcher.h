// Brings what a kernel needs next into the L2 cache, a few lines at a time while it multiplies. A burst of
// prefetches would stall it just as the loads do, since a core can wait for only so many lines.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/kernel.h"
#include "cpu/vector.h"

namespace fl::cpu::FUSELET_ISA {

/// Takes a line away from the other cores, which a prefetch for reading leaves to the first store.
FUSELET_INLINE void prefetch_for_writing(const void* address) {
#if defined(__AVX2__)
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

class Prefetcher {
 public:
  /// Up to five times, queues `runs` runs of `length` elements, which start `step` apart.
  template <class T>
  void add(const T* first, int64_t runs, int64_t length, int64_t step = 0, bool for_writing = false) {
    if (runs <= 0 || length <= 0) return;
    if (length == step) length *= std::exchange(runs, 1);
    const Region region{reinterpret_cast<uintptr_t>(first), runs, length * sizeof(T), step * sizeof(T),
                        for_writing};
    lines_ += runs * ceil_div(region.bytes + (region.start | region.step) % kCacheLine, kCacheLine);
    regions_[count_++] = region;
  }

  void add(const Upcoming& upcoming) {
    for (const auto [first, bytes] : std::span(upcoming.stretches, upcoming.count)) add(first, 1, bytes);
  }

  /// Sets the pace that empties the queue in so many calls of `step`.
  void spread_over(int64_t steps) { pace_ = ceil_div(lines_, std::max<int64_t>(steps, 1)); }

  FUSELET_INLINE void step() {
    uintptr_t line = line_;
    for (int64_t left = pace_; left > 0; --left, line += kCacheLine) {
      if (line >= end_) [[unlikely]] {
        if (current_ == count_) return void(pace_ = 0);
        Region& region = regions_[current_];
        line = region.start & -kCacheLine, end_ = region.start + region.bytes;
        for_writing_ = region.for_writing;
        region.start += region.step;
        current_ += --region.runs == 0;
      }
      const void* address = reinterpret_cast<const void*>(line);
      for_writing_ ? prefetch_for_writing(address) : __builtin_prefetch(address, 0, 2);
    }
    line_ = line;
  }

 private:
  struct Region {
    uintptr_t start;
    int64_t runs;
    size_t bytes, step;
    bool for_writing;
  };

  Region regions_[5 + Upcoming::kMostStretches];
  int count_ = 0, current_ = 0;
  int64_t lines_ = 0, pace_ = 0;
  uintptr_t line_ = 0, end_ = 0;
  bool for_writing_ = false;
};

}  // namespace fl::cpu::FUSELET_ISA
