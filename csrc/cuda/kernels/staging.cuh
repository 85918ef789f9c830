// Two ways to hold one block's part of an operand in shared memory. `copy(buffer, k)` starts to load the
// stage that begins at depth k, and element (line, k + d) then lies at the sum of `stage_offset(k)`,
// `line_offset(line)` and `depth_offset(k, d)`. Elements that do not exist read as zero.
#pragma once

#include "cuda/kernels/views.cuh"
#include "cuda/kernels/warp_instructions.cuh"

namespace fl::cuda {

template <int Vector, bool Reread, class T, class Index>
FUSELET_DEVICE void copy_vector(T* to, const T* data, Index offset, bool inside) {
  if constexpr (Vector * sizeof(T) >= 4) {
    start_copy<Vector * sizeof(T), Reread>(to, data + (inside ? offset : 0), inside);
  } else {
    *to = inside ? data[offset] : T{};
  }
}

/// A dense tile, oriented like the view.
template <class T, class Index, class View, Staging S, int Lines, int Depth, int Threads>
struct Tile {
  using Source = View;
  static constexpr bool kDepthContiguous = S.depth_contiguous, kResident = false;
  static constexpr int kRows = kDepthContiguous ? Lines : Depth, kColumns = kDepthContiguous ? Depth : Lines;
  static constexpr int kPitch = row_pitch(kColumns, kDepthContiguous, sizeof(T));
  static constexpr int kElements = kRows * kPitch;

  const T* data;
  const View& view;
  Index first_line;

  FUSELET_DEVICE void copy(T* buffer, Index k) const {
    // A thread keeps to one column where it can, so that it decodes the column once.
    constexpr unsigned vectors = kColumns / S.vector, across = vectors < Threads ? vectors : Threads;
    constexpr unsigned down = Threads / across;
    const unsigned top = threadIdx.x / across, left = threadIdx.x % across;
    if (Threads % across != 0 && top == down) return;
#pragma unroll
    for (unsigned c = 0; c < vectors; c += across) {
      if (c + across > vectors && c + left >= vectors) break;
      const unsigned column = (c + left) * S.vector;
#pragma unroll
      for (unsigned r = 0; r < kRows; r += down) {
        const unsigned row = r + top;
        if (r + down > kRows && row >= kRows) break;
        Index offset;
        const bool inside = locate(view, (kDepthContiguous ? first_line : k) + row,
                                   (kDepthContiguous ? k : first_line) + column, offset);
        copy_vector<S.vector, View::kOverlaps>(buffer + row * kPitch + column, data, offset, inside);
      }
    }
  }

  FUSELET_DEVICE int stage_offset(Index) const { return 0; }
  FUSELET_DEVICE int line_offset(int line) const { return kDepthContiguous ? line * kPitch : line; }
  FUSELET_DEVICE int depth_offset(Index, int d) const { return kDepthContiguous ? d : d * kPitch; }
};

/// The pixels under a run of windows. Think of the padded images laid end to end: the run covers one stretch
/// of that sequence, and every tap is a fixed distance from its window's corner.
///
/// A patch has one chunk of channels. If the windows are the lines, it serves every stage of that chunk, and
/// a stage must be part of one tap or else whole rows of taps. If they are the depth, each stage has its own
/// patch, and the lines must lie in one chunk.
template <class T, class Index, Staging S, int Channels, int Threads>
struct Patch {
  static constexpr bool kDepthContiguous = S.depth_contiguous, kResident = kDepthContiguous;
  static constexpr int kPitch = row_pitch(Channels, kDepthContiguous, sizeof(T));
  static constexpr int kElements = S.patch * kPitch;

  const T* data;
  const Windows<Index>& view;
  Index first_line;
  Index extents[kSpatialAxes];

  FUSELET_DEVICE void copy(T* buffer, Index k) const {
    constexpr unsigned vectors = Channels / S.vector;
    const Index start = corner(kResident ? first_line : k);
    const Index base = view.base + view.chunk_number(kResident ? k : first_line) * Channels;
#pragma unroll 4
    for (unsigned v = threadIdx.x; v < S.patch * vectors; v += Threads) {
      const unsigned pixel = v / vectors, channel = v % vectors * S.vector;
      Index rest = start + pixel, offset = base + channel, stride = view.pixel_stride;
      bool inside = true;
#pragma unroll
      for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
        const Index position = rest % extents[axis] - Index(view.axes[axis].padding);
        inside &= position < Index(view.axes[axis].input);
        offset += position * stride;
        rest /= extents[axis];
        stride *= Index(view.axes[axis].input);
      }
      copy_vector<S.vector, false>(buffer + pixel * kPitch + channel, data, offset + rest * stride,
                                   inside & (rest < view.images));
    }
  }

  FUSELET_DEVICE int stage_offset(Index k) const { return kResident ? tap_offset(k) : 0; }
  FUSELET_DEVICE int line_offset(int line) const {
    return kResident ? window_offset(first_line, line) : tap_offset(first_line + line);
  }
  FUSELET_DEVICE int depth_offset(Index k, int d) const {
    return kResident ? tap_offset(d) : window_offset(k, d);
  }

  /// Where a window starts in the sequence of padded pixels.
  FUSELET_DEVICE Index corner(Index window) const {
    Index position = 0, stride = 1;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const WindowAxis& a = view.axes[axis];
      position += window % Index(a.output) * Index(a.stride) * stride;
      window /= Index(a.output);
      stride *= extents[axis];
    }
    return position + window * stride;
  }

  FUSELET_DEVICE int window_offset(Index first, int i) const {
    return (corner(first + i) - corner(first)) * kPitch;
  }

  /// Columns past the last wrap around to the first.
  FUSELET_DEVICE int tap_offset(Index column) const {
    const Place<Index> tap = view.column(column);
    Index pixel = 0;
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) pixel = pixel * extents[axis] + tap.position[axis];
    return pixel * kPitch + column % Channels;
  }
};

/// The buffers that an operand's stages take in turn, from stage `first` on.
template <class T, class Index, class Staged, int Buffers, int Depth>
struct Ring {
  const Staged& staged;
  T* buffers;
  Index first;

  FUSELET_DEVICE T* buffer(Index stage) const { return buffers + turn(stage) % Buffers * Staged::kElements; }

  FUSELET_DEVICE void load(Index stage) const {
    if (!Staged::kResident || stage == first || (Buffers > 1 && turn(stage) != turn(stage - 1)))
      staged.copy(buffer(stage), stage * Depth);
  }

  FUSELET_DEVICE Index turn(Index stage) const {
    if constexpr (Staged::kResident) {
      return staged.view.chunk_number(stage * Depth);
    } else {
      return stage - first;
    }
  }
};

}  // namespace fl::cuda
