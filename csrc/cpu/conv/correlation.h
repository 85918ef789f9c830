// The form that the passes of a convolution share:
//
//   target[n, p, k] = sum over taps t and channels c of source[n, position(p, t), c] * weight[k, t, c]
//
// The forward pass reads x and writes y. The input gradient reads y and writes x: the pixels of x that are
// equal modulo the stride make up a phase, and each phase is a plain correlation with some of the taps, so no
// product meets an inserted zero.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cpu/matmul/prefetcher.h"
#include "cpu/threads.h"
#include "graph/steps.h"

namespace fl::cpu::FUSELET_ISA {

/// A value for each of batch, depth, height and width.
using Point = std::array<int64_t, 1 + kSpatialAxes>;
inline constexpr int kAxes = 1 + kSpatialAxes, kHeight = 2, kWidth = 3;

constexpr int64_t volume(const Point& size) { return size[0] * size[1] * size[2] * size[3]; }
constexpr int64_t dot(const Point& a, const Point& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

/// The strides of a dense array whose pixels lie `pitch` apart.
constexpr Point dense_strides(const Point& size, int64_t pitch) {
  return {size[1] * size[2] * size[3] * pitch, size[2] * size[3] * pitch, size[3] * pitch, pitch};
}

/// The position of an element in row-major order. The first size does not matter.
constexpr Point position_of(int64_t index, const Point& size) {
  Point p;
  for (int axis = kAxes - 1; axis > 0; --axis) p[axis] = index % size[axis], index /= size[axis];
  p[0] = index;
  return p;
}

/// Moves to the start of the next row.
constexpr void advance_row(Point& p, const Point& size) {
  int axis = kWidth;
  do p[axis] = 0, ++p[--axis];
  while (axis > 0 && p[axis] == size[axis]);
}

/// Calls `body(p)` for the first position p of each row of an array.
template <class F>
void for_each_row(Point size, const F& body) {
  for (int64_t n = 0; n < size[0]; ++n)
    for (int64_t d = 0; d < size[1]; ++d)
      for (int64_t h = 0; h < size[2]; ++h) body(Point{n, d, h, 0});
}

/// A block of pixels.
struct Box {
  Point first, size;
};

/// Block `index` of those of size `block` that cover `count`.
constexpr Range block_of(int64_t count, int64_t block, int64_t index) {
  return {index * block, std::min((index + 1) * block, count)};
}

/// A bit for each of the `count` positions `first + i * step` that lies in [0, size).
FUSELET_INLINE unsigned bits_inside(int64_t first, int64_t step, int count, int64_t size) {
  unsigned bits = (1 << count) - 1;
  for (int i = 0; i < count && first + i * step < 0; ++i) bits &= ~(1 << i);
  for (int i = count - 1; i >= 0 && first + i * step >= size; --i) bits &= ~(1 << i);
  return bits;
}

/// Along one axis, output i of `count` goes to target position `first + i * step`. Its tap t of `taps` reads
/// source position `origin + i * stride + t * dilation`, and the weight `first_weight + t * weight_step`.
struct PhaseAxis {
  int64_t count, first = 0, step = 1;
  int64_t taps = 1, origin = 0, stride = 1, dilation = 1;
  int64_t first_weight = 0, weight_step = 0;
  int64_t begin = 0;  ///< Outputs before this one belong to other phases.

  int64_t source_of(int64_t output, int64_t tap) const { return origin + output * stride + tap * dilation; }

  bool operator==(const PhaseAxis&) const = default;
};

struct Phase {
  std::array<PhaseAxis, kAxes> axes;

  Point all(int64_t PhaseAxis::* field) const {
    return {axes[0].*field, axes[1].*field, axes[2].*field, axes[3].*field};
  }

  Point size() const {
    Point outputs;
    for (int i = 0; i < kAxes; ++i) outputs[i] = axes[i].count - axes[i].begin;
    return outputs;
  }

  /// The outputs of a box that belong to this phase. There may be none.
  Box clip(Box box) const {
    for (int i = 0; i < kAxes; ++i) {
      const int64_t end = std::min(box.first[i] + box.size[i], axes[i].count);
      box.first[i] = std::max(box.first[i], axes[i].begin);
      box.size[i] = std::max<int64_t>(end - box.first[i], 0);
    }
    return box;
  }

  Point target_of(Point output) const {
    for (int i = 0; i < kAxes; ++i) output[i] = axes[i].first + output[i] * axes[i].step;
    return output;
  }

  /// The offset of a tap's first weight.
  int64_t weight_of(const Point& tap) const {
    return dot(all(&PhaseAxis::first_weight), {1, 1, 1, 1}) + dot(all(&PhaseAxis::weight_step), tap);
  }
  /// The same for every tap.
  std::vector<int64_t> list_weights() const;

  bool operator==(const Phase&) const = default;
};

/// A channels-last tensor.
struct Images {
  Point size, strides;
  int64_t channels;       ///< In one group.
  int64_t weight_stride;  ///< From one of these channels' weights to the next one's.

  template <class T>
  int64_t bytes() const {
    return size[0] * strides[0] * sizeof(T);
  }
};

/// Queues some channels, from the `first` on, of some pixels.
template <class T>
void fetch_pixels(Prefetcher& ahead, const Images& images, const T* first, Range pixels, int64_t channels) {
  ahead.add(first + pixels.begin * images.strides[kWidth], pixels.size(), channels, images.strides[kWidth]);
}

/// The ways in which algorithms lay a filter out.
enum class Layout { Direct, Depthwise, Flat, Planar, Scatter, WinogradTaps, Winograd, Batched, RowMajor };

struct Correlation {
  /// The weight gradient is described by its forward pass.
  Correlation(const ConvStep& step, ConvPass pass);

  /// The same sums, with phases cut into regions in which the same taps fall inside the source. There is none
  /// if that changes nothing, or makes too many.
  std::optional<Correlation> without_padding() const;
  /// The same sums, with the roles of height and width exchanged.
  Correlation turned() const;

  /// Over all phases.
  int64_t taps() const {
    int64_t count = 0;
    for (const Phase& phase : phases) count += volume(phase.all(&PhaseAxis::taps));
    return count;
  }

  /// All that a filter depends on, besides its weights, once it is laid out in a variant of a layout.
  Shape form(Layout layout, int64_t variant) const;
  /// The estimated cycles for a run to have such a filter, which takes `cycles` to lay out.
  double cycles_to_prepare(double cycles, int64_t bytes) const;

  /// Queues the weights that join some channels of one group.
  template <class T>
  void fetch_weights(Prefetcher& ahead, const T* weights, Range sources, Range targets) const {
    const Range inner = transposed ? targets : sources, outer = transposed ? sources : targets;
    const int64_t pitch = (transposed ? target : source).channels;
    const int64_t taps = group_weights / source.channels / target.channels;
    ahead.add(weights + outer.begin * taps * pitch + inner.begin, outer.size() * taps, inner.size(), pitch);
  }

  /// About those pixels of the source that a box reads and the one before it does not.
  Range pixels_new_to(const Box& box) const;

  Images source, target;
  int64_t groups, group_weights;
  bool transposed, fixed_filter;
  /// Those with any taps. `has_gaps` tells whether they leave some of the target out.
  std::vector<Phase> phases;
  bool has_gaps = false;
  /// The largest `count` of any phase, with or without taps, and the `step` of them all.
  Point counts, steps{1, 1, 1, 1};
};

/// Cuts an array into boxes of at most some number of pixels. Only one axis is split, so each box is
/// contiguous.
class Boxes {
 public:
  Boxes() = default;
  Boxes(const Point& extents, int64_t pixels);

  const Point& largest() const { return size_; }
  int64_t count(int64_t images) const;
  Box at(int64_t images, int64_t index) const;

 private:
  Point extents_, size_, counts_;
};

/// Writes `dot(p, strides)` for each p below `size` in row-major order, and up to `kOffsetSlack` more.
void list_offsets(const Point& size, const Point& strides, int64_t* offsets);
inline constexpr int64_t kOffsetSlack = 8;
std::vector<int64_t> list_offsets(const Point& size, const Point& strides);

}  // namespace fl::cpu::FUSELET_ISA
