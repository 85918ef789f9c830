// What the executor needs from a kernel. Kernel sources are compiled once for each instruction set, in the
// namespace `fl::cpu::FUSELET_ISA`; `kernels.h` lists the functions that make them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/sanitizer.h"
#include "cpu/threads.h"
#include "graph/backend.h"

namespace fl::cpu {

inline constexpr int64_t kCacheLine = 64;
/// Bytes to leave unused between the scratch memory of two threads. Prefetchers follow a long stride far past
/// the end of a loop, and would take lines that the next thread is writing.
inline constexpr int64_t kThreadGapBytes = kAddressSanitizer ? kBufferAlignment : 256 << 10;

class Keeper;

/// The memory and scalars of one run of a kernel.
struct Frame {
  std::byte* const* addresses;  ///< One for each slot.
  const Argument* arguments;
  /// Aligned and followed by slack as a slot is. It holds garbage when a run begins.
  std::byte* workspace;
  const Keeper* keeper = nullptr;  ///< See `kept.h`.

  /// Null for `kNoSlot`.
  template <class T>
  T* at(SlotId slot) const {
    return slot == kNoSlot ? nullptr : reinterpret_cast<T*>(addresses[slot]);
  }
};

/// One step, with every choice made that its shapes and the thread count allow. The step outlives it.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual int64_t workspace_bytes() const { return 0; }
  /// Spreads its own work over threads (`threads.h`), and allocates nothing. Denormals are flushed.
  virtual void run(const Frame& frame) const = 0;
};

/// Memory that the next steps of a chain will use, and that is not in the cache yet.
struct Upcoming {
  static constexpr int kMostStretches = 4;

  struct Stretch {
    const std::byte* first;
    int64_t bytes;
  };

  /// The `index`th of `shares` equal pieces of each stretch.
  Upcoming share(int64_t shares, int64_t index) const {
    Upcoming piece = *this;
    for (Stretch& stretch : std::span(piece.stretches, count)) {
      const Range bytes = cpu::share(stretch.bytes, shares, index);
      stretch = {stretch.first + bytes.begin, bytes.size()};
    }
    return piece;
  }

  Stretch stretches[kMostStretches];
  int count = 0;
};

/// A few consecutive images of a batch.
struct Slice {
  int64_t images;
  /// Below the thread count. The batch is cut the same way on every run, and one part's slices run in order,
  /// so sums over the batch repeat exactly if they are kept for each part and merged by `finish`.
  int part;
  bool opens_part;     ///< Whether it is its part's first slice. Every part has one.
  std::byte* scratch;  ///< Aligned like the workspace. Other kernels use it between slices.
  Upcoming upcoming;   ///< Empty unless the kernel `fetches_ahead`.
};

/// A step that treats the images of a batch alike, in a form that lets the executor take a slice through a
/// chain of steps while it is in cache. The workspace keeps its contents from `prepare` to `finish`.
class SlicedKernel {
 public:
  virtual ~SlicedKernel() = default;

  virtual int64_t workspace_bytes() const { return 0; }
  /// For one slice of any length.
  virtual int64_t scratch_bytes() const { return 0; }
  /// Slices shorter than this are markedly slower for each image.
  virtual int64_t efficient_images() const { return 1; }
  /// Whether it is bound by arithmetic, and meanwhile prefetches `Slice::upcoming` for steps that are not.
  virtual bool fetches_ahead() const { return false; }

  /// Reads only slots without a batch axis, such as weights. May use threads.
  virtual void prepare(const Frame&) const {}
  /// Runs on one thread. The address of each slot with a batch axis is that of the slice's first image.
  virtual void run_slice(const Frame& frame, const Slice& slice) const = 0;
  /// Writes the slots without a batch axis, such as a weight gradient. May use threads.
  virtual void finish(const Frame&) const {}
};

}  // namespace fl::cpu
