// What becomes of a sum as it is stored: clamp(sum * scale[channel] + bias[channel] + addend[element]).
#pragma once

#include "cpu/kernel.h"
#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

/// Whether it has more than the bias and the ReLU that every kind of product can apply.
inline bool is_long(const Epilogue& end) {
  return end.scale != kNoSlot || end.addend != kNoSlot || end.ceiling >= 0;
}

/// A step's `Epilogue`, with its addresses and numbers. Absent terms are null or infinite. NaN passes.
template <class T>
struct Ending {
  static constexpr T kInfinity = __builtin_inff();

  const T *scale = nullptr, *bias = nullptr, *addend = nullptr;
  bool relu = false;
  T ceiling = kInfinity;

  static Ending of(const Epilogue& end, const Frame& frame) {
    return {frame.at<T>(end.scale), frame.at<T>(end.bias), frame.at<T>(end.addend), end.relu,
            end.ceiling < 0 ? kInfinity : static_cast<T>(frame.arguments[end.ceiling].real)};
  }

  bool is_plain() const { return !scale && !bias && !addend && !relu && ceiling == kInfinity; }

  /// For the part of the target that starts at an element, which lies in `channel`.
  Ending from(int64_t element, int64_t channel) const {
    return {scale ? scale + channel : scale, bias ? bias + channel : bias, addend ? addend + element : addend,
            relu, ceiling};
  }

  T operator()(T sum, int64_t element, int64_t channel) const {
    if (scale) sum *= scale[channel];
    if (bias) sum += bias[channel];
    if (addend) sum += addend[element];
    return at_most(ceiling, at_least(floor_of<T>(relu), sum));
  }

  /// Each row of the tile is a pixel's channels from `channel` on, and starts at `element_of(row)`.
  template <int Rows, int Vectors, class F>
  FUSELET_INLINE void apply(Tile<T, Rows, Vectors>& tile, int64_t channel, const F& element_of) const {
    using V = Vec<T>;
    constexpr int lanes = kLanes<T>;
    if (scale)
      tile.each([&](int, int j, V& sum) FUSELET_INLINED { sum *= load(scale + channel + j * lanes); });
    if (bias) tile.each([&](int, int j, V& sum) FUSELET_INLINED { sum += load(bias + channel + j * lanes); });
    if (addend)
      tile.each([&](int i, int j, V& sum)
                    FUSELET_INLINED { sum += load(addend + element_of(i) + j * lanes); });
    if (relu) tile.each([&](int, int, V& sum) FUSELET_INLINED { sum = at_least(V{}, sum); });
    if (ceiling != kInfinity)
      tile.each([&](int, int, V& sum) FUSELET_INLINED { sum = at_most(splat(ceiling), sum); });
  }

 private:
  template <class V>
  FUSELET_INLINE static V at_most(V limit, V value) {
    return limit < value ? limit : value;
  }
};

}  // namespace fl::cpu::FUSELET_ISA
