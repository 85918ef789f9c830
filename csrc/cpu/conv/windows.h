// The source pixels that a box of outputs reads, arranged so that tap t of output p lies at
// `dot(p, pixel_strides) + dot(t, tap_strides)` with no test for the border. That is the source itself where
// nothing is padded, and otherwise a small copy with a border of zeros.
#pragma once

#include "cpu/conv/algorithm.h"
#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

template <class T>
class Windows {
 public:
  /// A copy has room for a box of size `largest`, and its pixels lie `pitch` apart.
  Windows(const Images& source, const Phase& phase, const Point& largest, int64_t pitch, bool must_copy)
      : source_(source), phase_(phase), copies_(must_copy) {
    Point size;
    for (int i = 0; i < kAxes; ++i) {
      const PhaseAxis& a = phase.axes[i];
      const int64_t window = (a.taps - 1) * a.dilation + 1, span = (largest[i] - 1) * a.stride + 1;
      copies_ |=
          a.origin + a.begin * a.stride < 0 || a.origin + (a.count - 1) * a.stride + window > source.size[i];
      // The copy leaves out the gaps between windows, or between taps, that nothing reads.
      runs_[i] = a.stride > window   ? Runs{largest[i], window, a.stride, window, a.dilation}
                 : a.dilation > span ? Runs{a.taps, span, a.dilation, a.stride, span}
                                     : Runs{1, span + window - 1, 0, a.stride, a.dilation};
      size[i] = runs_[i].count * runs_[i].length;
    }
    strides_ = copies_ ? dense_strides(size, pitch) : source.strides;
    copy_size = copies_ ? whole_lines<T>(volume(size) * pitch + kLanes<T>) : 0;
    // Some of a pixel's channels are copied one pixel at a time.
    const bool by_pixel = copies_ && pitch != source.strides[kWidth];
    copy_cycles = 2.0 * copy_size / kLanes<T> + by_pixel * 4 * volume(size);
    for (int i = 0; i < kAxes; ++i) {
      pixel_strides[i] = strides_[i] * (copies_ ? runs_[i].stride : phase.axes[i].stride);
      tap_strides[i] = strides_[i] * (copies_ ? runs_[i].dilation : phase.axes[i].dilation);
    }
  }

  /// Returns where the first tap of the box's first output lies, given the first of the channels in the
  /// source.
  const T* gather(const T* source, const Box& box, int64_t channels, T* copy) const {
    Point origin;
    for (int i = 0; i < kAxes; ++i) origin[i] = phase_.axes[i].origin + box.first[i] * phase_.axes[i].stride;
    if (!copies_) return source + dot(origin, source_.strides);
    for (int64_t n = 0; n < box.size[0]; ++n)
      copy_axis<1>(source + (origin[0] + n) * source_.strides[0], origin, channels, copy + n * strides_[0]);
    return copy;
  }

  /// Where each channel of each tap lies.
  std::vector<int64_t> list_taps(int64_t channels) const {
    const Point taps = phase_.all(&PhaseAxis::taps);
    return list_offsets({taps[1], taps[2], taps[3], channels},
                        {tap_strides[1], tap_strides[2], tap_strides[3], 1});
  }

  Point pixel_strides, tap_strides;
  int64_t copy_size;
  double copy_cycles;

 private:
  /// Along one axis the copy holds `count` runs of `length` pixels, which start `spacing` apart in the
  /// source.
  struct Runs {
    int64_t count, length, spacing;
    int64_t stride, dilation;  ///< Within the copy.
  };

  // These two write whole vectors. What spills over is either written next or is the copy's slack.
  static void clear(T* to, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes<T>) store(to + i, opaque(Vec<T>{}));
  }
  static void copy_run(const T* from, T* to, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes<T>) store(to + i, opaque(load(from + i)));
  }

  template <int Axis>
  void copy_axis(const T* from, const Point& origin, int64_t channels, T* to) const {
    const Runs runs = runs_[Axis];
    const int64_t from_step = source_.strides[Axis], to_step = strides_[Axis];
    for (int64_t run = 0; run < runs.count; ++run, to += runs.length * to_step) {
      const int64_t start = origin[Axis] + run * runs.spacing;
      const int64_t begin = std::clamp<int64_t>(-start, 0, runs.length);
      const int64_t end = std::clamp<int64_t>(source_.size[Axis] - start, begin, runs.length);
      clear(to, begin * to_step);
      if constexpr (Axis < kWidth) {
        for (int64_t i = begin; i < end; ++i)
          copy_axis<Axis + 1>(from + (start + i) * from_step, origin, channels, to + i * to_step);
      } else if (channels == from_step && channels == to_step) {
        copy_run(from + (start + begin) * channels, to + begin * channels, (end - begin) * channels);
      } else {
        for (int64_t i = begin; i < end; ++i)
          copy_run(from + (start + i) * from_step, to + i * to_step, channels);
      }
      clear(to + end * to_step, (runs.length - end) * to_step);
    }
  }

  Images source_;
  Phase phase_;
  bool copies_;
  std::array<Runs, kAxes> runs_;
  Point strides_;
};

}  // namespace fl::cpu::FUSELET_ISA
