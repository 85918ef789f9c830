// Weights that stay the same are packed or transformed once, and kept on their buffer until that changes or
// dies. Weights that get a gradient are kept for one plan at most.
#pragma once

#include <functional>

#include "cpu/kernel.h"

namespace fl::cpu {

struct KernelSet;

/// Finds what is kept on the inputs of one launch, for the kernels of one instruction set.
class Keeper {
 public:
  Keeper(const Launch& launch, const KernelSet& kernels) : launch_(launch), kernels_(kernels) {}

  const std::byte* find(SlotId weights, const Shape& form, int64_t bytes,
                        const std::function<void(std::byte*)>& fill) const;

 private:
  const Launch& launch_;
  const KernelSet& kernels_;
};

/// The `count` elements that `fill(to)` makes of a slot, aligned as a slot is and valid until the plan ends.
/// Null if they are not worth keeping, or there is no room: the kernel then has to get the same bits without.
///
/// `form` has all else that they depend on, and starts with a word that names the kind of kernel. Kernels
/// that give equal forms share the result. Call it outside parallel regions; `fill` may open them.
template <class T, class F>
const T* kept_weights(const Frame& frame, SlotId weights, const Shape& form, int64_t count, const F& fill) {
  if (!frame.keeper) return nullptr;
  return reinterpret_cast<const T*>(frame.keeper->find(
      weights, form, count * sizeof(T), [&](std::byte* to) { fill(reinterpret_cast<T*>(to)); }));
}

/// Of all weights together.
int64_t kept_bytes();

}  // namespace fl::cpu
