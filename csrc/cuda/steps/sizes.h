// Small helpers for describing a step's sizes to a kernel.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "cuda/commands.h"

namespace fl::cuda {

/// The most elements, up to 16 bytes, that one access to each of the slots can move, given the lengths and
/// strides that the accesses must divide.
inline int vector_width(DType dtype, const Plan& plan, std::initializer_list<SlotId> slots,
                        std::initializer_list<int64_t> lengths) {
  int64_t bits = 16 / size_of(dtype);
  for (SlotId id : slots)
    if (id != kNoSlot) bits |= plan.slots[id].alignment / size_of(dtype);
  for (int64_t length : lengths) bits |= length;
  return static_cast<int>(bits & -bits);
}

/// The narrower unsigned type in which values up to `bound`, and their negatives, are all distinct.
inline const char* index_type(int64_t bound) { return bound < (1 << 30) ? "unsigned" : "unsigned long long"; }

template <class Axes>
int64_t volume(const Axes& axes, long long WindowAxis::* size) {
  return axes[0].*size * axes[1].*size * axes[2].*size;
}

/// The pixels of an image with all its padding, and more: it bounds every position that a window can name.
inline int64_t padded_volume(const WindowAxis (&axes)[kSpatialAxes]) {
  double pixels = 1;
  for (const WindowAxis& a : axes)
    pixels *= std::max(a.input + a.padding, a.output * a.stride) + (a.kernel - 1) * a.dilation + a.stride - 1;
  return static_cast<int64_t>(std::min(pixels, 0x1p31));
}

/// Spells the axes as a C++ initialiser.
inline std::string initialiser(const WindowAxis (&axes)[kSpatialAxes]) {
  std::string list = "{";
  for (const WindowAxis& a : axes)
    list += text('{', a.input, ',', a.output, ',', a.kernel, ',', a.stride, ',', a.padding, ',', a.dilation,
                 "},");
  return list + '}';
}

}  // namespace fl::cuda
