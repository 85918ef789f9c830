// The windows of one output row of a pooling step. `for_each_tap` gives each tap's offset in the image, in
// elements, and its number.
#pragma once

#include <cstring>

#include "cpu/threads.h"
#include "cpu/vector.h"
#include "graph/steps.h"

namespace fl::cpu::FUSELET_ISA {

inline bool is_forward(const PoolStep& step) {
  return step.pass == PoolPass::Max || step.pass == PoolPass::Average;
}

/// The first maximum wins, except that the last NaN beats it.
template <class V>
FUSELET_INLINE MaskOf<V> beats(V next, V best) {
  return (next > best) | (next != next);
}

/// Some of an image's inputs along one axis. Windows leave out their taps on the others.
struct Band {
  int axis = -1;
  Range inputs{};
};

/// 2x2 windows of stride 2, all wholly inside the image.
class QuadWindow {
 public:
  static constexpr bool kOverlaps = false;

  static bool fits(const PoolGeometry& pool) {
    const auto halves = [](const WindowAxis& a) {
      return a.kernel == 2 && a.stride == 2 && a.padding == 0 && a.dilation == 1 && a.output == a.input / 2;
    };
    const WindowAxis& depth = pool.axes[0];
    return !pool.adaptive && !pool.divisor_override && depth.input * depth.output * depth.kernel == 1 &&
           halves(pool.axes[1]) && halves(pool.axes[2]);
  }

  QuadWindow(const PoolGeometry& pool, int64_t row, Band)
      : pixel_(pool.channels), line_(pool.axes[2].input * pixel_), top_(2 * row * line_) {}

  void move_to(int64_t column) { corner_ = top_ + 2 * column * pixel_; }
  int first_tap() const { return 0; }
  int64_t divisor() const { return 4; }

  template <class F>
  FUSELET_INLINE void for_each_tap(const F& body) const {
#pragma GCC unroll 4
    for (int tap = 0; tap < 4; ++tap) body(corner_ + tap / 2 * line_ + tap % 2 * pixel_, tap);
  }

 private:
  int64_t pixel_, line_, top_, corner_ = 0;
};

class AnyWindow {
 public:
  static constexpr bool kOverlaps = true;

  AnyWindow(const PoolGeometry& pool, int64_t row, Band band)
      : pool_(pool),
        band_(band),
        depth_(in_band(0, pool_window(pool, 0, row / pool.axes[1].output))),
        height_(in_band(1, pool_window(pool, 1, row % pool.axes[1].output))) {}

  FUSELET_INLINE void move_to(int64_t column) {
    // Most windows are wholly inside, and finding them takes no division.
    const WindowAxis& a = pool_.axes[2];
    const int64_t origin = column * a.stride - a.padding;
    const bool whole = !pool_.adaptive && origin >= 0 && origin + (a.kernel - 1) * a.dilation < a.input;
    width_ = in_band(2, whole ? Window{origin, 0, a.kernel, a.kernel} : pool_window(pool_, 2, column));
  }

  int first_tap() const { return tap_at(depth_.first, height_.first) + width_.first; }
  int64_t divisor() const {
    return pool_.divisor_override ? pool_.divisor_override
                                  : depth_.divisor * height_.divisor * width_.divisor;
  }

  template <class F>
  FUSELET_INLINE void for_each_tap(const F& body) const {
    const WindowAxis* a = pool_.axes;
    for (int64_t d = depth_.first; d < depth_.last; ++d) {
      for (int64_t h = height_.first; h < height_.last; ++h) {
        const int64_t line =
            (depth_.origin + d * a[0].dilation) * a[1].input + height_.origin + h * a[1].dilation;
        const int64_t origin = (line * a[2].input + width_.origin) * pool_.channels;
        for (int64_t w = width_.first; w < width_.last; ++w)
          body(origin + w * a[2].dilation * pool_.channels, tap_at(d, h) + w);
      }
    }
  }

  /// Negative if the window leaves the tap out.
  int64_t offset_of(uint32_t tap) const {
    const WindowAxis* a = pool_.axes;
    const uint32_t line = tap / uint32_t(a[2].kernel), d = line / uint32_t(a[1].kernel);
    const int64_t taps[] = {d, line - d * a[1].kernel, tap - line * a[2].kernel};
    const Window* windows[] = {&depth_, &height_, &width_};
    int64_t pixel = 0;
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      if (taps[axis] < windows[axis]->first || taps[axis] >= windows[axis]->last) return -1;
      pixel = pixel * a[axis].input + windows[axis]->origin + taps[axis] * a[axis].dilation;
    }
    return pixel * pool_.channels;
  }

 private:
  int tap_at(int64_t d, int64_t h) const { return (d * pool_.axes[1].kernel + h) * pool_.axes[2].kernel; }

  FUSELET_INLINE Window in_band(int axis, Window window) const {
    if (axis != band_.axis) return window;
    const int64_t dilation = pool_.axes[axis].dilation;
    while (window.first < window.last && window.origin + window.first * dilation < band_.inputs.begin)
      ++window.first;
    while (window.first < window.last && window.origin + (window.last - 1) * dilation >= band_.inputs.end)
      --window.last;
    return window;
  }

  const PoolGeometry pool_;
  const Band band_;
  Window depth_, height_, width_{};
};

/// Widens stored tap numbers to the lanes of `Taps`.
template <class Taps, class Winner>
FUSELET_INLINE Taps load_taps(const Winner* from) {
#if defined(__AVX2__)
  if constexpr (sizeof(Winner) == 1 && sizeof(ElementOf<Taps>) == 4) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
#if defined(__AVX512F__)
    return (Taps)_mm512_maskz_cvtepu8_epi32(0xffff, bytes);
#else
    return (Taps)_mm256_cvtepu8_epi32(bytes);
#endif
  }
#endif
  return __builtin_convertvector(load<Winner, kLengthOf<Taps>>(from), Taps);
}

template <class Winner, class Taps>
FUSELET_INLINE void store_taps(Winner* to, Taps taps, int lanes) {
  using Narrow = Vec<Winner, kLengthOf<Taps>>;
  Narrow narrow = __builtin_convertvector(taps, Narrow);
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(Winner) == 1 && sizeof(ElementOf<Taps>) == 4) {
    const __m128i words =
        _mm_packus_epi32(_mm256_castsi256_si128((__m256i)taps), _mm256_extracti128_si256((__m256i)taps, 1));
    narrow = (Narrow)_mm_cvtsi128_si64(_mm_packus_epi16(words, words));
  }
#endif
  if (lanes == kLengthOf<Taps>) return store(to, narrow);
  const char* from = reinterpret_cast<const char*>(&narrow);
#pragma GCC unroll 4
  for (int piece = kLengthOf<Taps> / 2, done = 0; piece > 0; done += lanes & piece, piece /= 2)
    if (lanes & piece) std::memcpy(to + done, from + done * sizeof(Winner), piece * sizeof(Winner));
}

}  // namespace fl::cpu::FUSELET_ISA
