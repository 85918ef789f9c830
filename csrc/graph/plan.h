#pragma once

#include <cstdint>
#include <vector>

#include "graph/steps.h"

namespace fl {

/// Buffers, and slots in the arena, start at a multiple of this many bytes.
inline constexpr int64_t kBufferAlignment = 256;
/// Kernels may read, but never write, this many bytes past the end of any slot.
inline constexpr int64_t kBufferSlack = 64;

/// A range of memory that steps read and write. Each launch gives its address.
struct Slot {
  enum class Kind : uint8_t {
    Input,    ///< The buffer of an evaluated value. A commit step may overwrite it.
    Output,   ///< A new buffer that outlives the plan.
    Arena,    ///< `offset` bytes into the arena. Slots that are never live together may overlap.
    Part,     ///< `offset + arguments[start] * step` bytes into `parent`, an earlier slot.
    Scratch,  ///< Lives and dies within a chain, which finds it room. A launch gives it no address.
  };
  Kind kind;
  int64_t bytes;  ///< For a part, the span that its elements cover.
  int64_t offset = 0;
  int64_t alignment = kBufferAlignment;  ///< The address is a multiple of this in every launch.
  SlotId parent = kNoSlot;
  ArgumentId start = -1;  ///< Negative if the part does not move.
  int64_t step = 0;
};

/// Steps [first, end) run interleaved, a few of `batch` images at a time.
struct Chain {
  size_t first, end;
  int64_t batch;
  std::vector<SlotId> batched;  ///< The slots that it takes as `batch` equal runs of bytes.
};

/// What a graph of one structure turns into: steps that are correct when run in order.
struct Plan {
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<Chain> chains;  ///< In order. See `Backend::arrange`.
  int64_t arena_bytes = 0;
  int argument_count = 0;
  /// Steps from here on update state, such as parameters. They neither check nor reduce, and
  /// they are independent of one another. They must run after every check, and either all run or none does.
  size_t first_commit = 0;

  /// The slot that owns the memory of `slot`.
  SlotId owner(SlotId slot) const {
    while (slots[slot].kind == Slot::Kind::Part) slot = slots[slot].parent;
    return slot;
  }
};

}  // namespace fl
