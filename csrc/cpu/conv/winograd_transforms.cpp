#include "cpu/conv/winograd_transforms.h"

#include "cpu/conv/winograd_points.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;

/// Applies `along` to each column of an In x In block and then to each row. Columns that are not `present`
/// are zero.
template <int In, int Out, auto along, class Present, class Read, class Write>
FUSELET_INLINE void transform(const Present& present, const Read& read, const Write& write) {
  V half[Out][In];
  unrolled<In>([&](int j) FUSELET_INLINED {
    V in[In], out[Out]{};
    if (present(j)) [[likely]] {
      unrolled<In>([&](int i) FUSELET_INLINED { in[i] = opaque(read(i, j)); });
      along(in, out);
    }
    unrolled<Out>([&](int i) FUSELET_INLINED { half[i][j] = opaque(out[i]); });
  });
  unrolled<Out>([&](int i) FUSELET_INLINED {
    V out[Out];
    along(half[i], out);
    unrolled<Out>([&](int j) FUSELET_INLINED { write(i, j, opaque(out[j])); });
  });
}

constexpr auto always = [](int) { return true; };

/// Along an axis, the first pixel of a tile, and the step to its next.
template <int Outputs>
FUSELET_INLINE int64_t first_pixel(const View& view, int axis, int64_t tile) {
  const int64_t spacing = view.spacing[axis], rest = spacing == 1 ? 0 : tile % spacing;
  return view.origin[axis] + ((tile - rest) * Outputs + rest) * view.steps[axis];
}
FUSELET_INLINE int64_t pixel_step(const View& view, int axis) {
  return view.steps[axis] * view.spacing[axis];
}

/// The rows or columns of a tile that lie inside the image, as bits.
template <int Size>
FUSELET_INLINE unsigned inside(int64_t first, int64_t step, int64_t size) {
  if (first >= 0 && first + (Size - 1) * step < size) return (1 << Size) - 1;
  unsigned bits = 0;
  unrolled<Size>([&](int i)
                     FUSELET_INLINED { bits |= (static_cast<uint64_t>(first + i * step) < size) << i; });
  return bits;
}

/// Calls `body(tile, offset of its corner, rows inside, columns inside)` for tiles of Size pixels, Outputs
/// apart.
template <int Size, int Outputs, class F>
FUSELET_INLINE void for_each_tile(const View& view, const TileRun& tiles, const F& body) {
  Point index = position_of(tiles.first, tiles.extents);
  for (int64_t tile = 0; tile < tiles.count; advance_row(index, tiles.extents)) {
    const int64_t plane = view.origin[1] + index[1] * view.steps[1];
    const int64_t top = first_pixel<Outputs>(view, kHeight, index[kHeight]);
    const unsigned rows = plane >= 0 && plane < view.size[1]
                              ? inside<Size>(top, pixel_step(view, kHeight), view.size[kHeight])
                              : 0;
    const int64_t row_offset = dot({index[0], plane, top, 0}, view.strides);
    for (int64_t across = index[kWidth]; across < tiles.extents[kWidth] && tile < tiles.count;
         ++across, ++tile) {
      const int64_t left = first_pixel<Outputs>(view, kWidth, across);
      body(tile, row_offset + left * view.strides[kWidth], rows,
           inside<Size>(left, pixel_step(view, kWidth), view.size[kWidth]));
    }
  }
}

/// Where a channel of the first point of a tile lies.
FUSELET_INLINE int64_t slab_offset(const TileRun& tiles, int64_t tile, uint64_t channel) {
  return (channel / kSlab * tiles.count + tile) * tiles.pitch + channel % kSlab;
}

template <int Size, int Outputs, int N, auto along>
void load_tiles(const View& view, const float* images, int64_t channels, const TileRun& tiles,
                const float* zeros, float* slabs) {
  const int64_t down = pixel_step(view, kHeight) * view.strides[kHeight],
                across = pixel_step(view, kWidth) * view.strides[kWidth];
  for_each_tile<Size, Outputs>(
      view, tiles, [&](int64_t tile, int64_t corner, unsigned rows, unsigned columns) FUSELET_INLINED {
        const float* row[Size];
        unrolled<Size>([&](int i)
                           FUSELET_INLINED { row[i] = rows >> i & 1 ? images + corner + i * down : zeros; });
        for (int64_t c = 0; c < channels; c += kStep) {
          float* to = slabs + slab_offset(tiles, tile, c);
          int64_t offset = c - across;
          transform<Size, N, along>(
              [&](int j) FUSELET_INLINED {
                offset = opaque(offset + across);
                return columns >> j & 1;
              },
              [&](int i, int) FUSELET_INLINED { return load(row[i] + offset); },
              [&](int i, int j, V value) FUSELET_INLINED { store(to + (i * N + j) * kSlab, value); });
        }
      });
  for (int64_t c = channels / kStep * kStep; c < round_up(channels, kSlab); c += kStep) {
    const auto real = lane_indices<float>() < static_cast<float>(channels - c);
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      float* to = slabs + slab_offset(tiles, tile, c);
      for (int point = 0; point < N * N; ++point, to += kSlab) store(to, real ? load(to) : 0);
    }
  }
}

template <int N, int M>
void store_tiles(const float* slabs, const TileRun& tiles, const View& view, float* images, int64_t channels,
                 const float* bias, bool relu) {
  const int64_t down = pixel_step(view, kHeight) * view.strides[kHeight],
                across = pixel_step(view, kWidth) * view.strides[kWidth];
  const V floor = splat(floor_of<float>(relu));
  for_each_tile<M, M>(
      view, tiles, [&](int64_t tile, int64_t corner, unsigned rows, unsigned columns) FUSELET_INLINED {
        for (int64_t c = 0; c < channels; c += kStep) {
          const float* from = slabs + slab_offset(tiles, tile, c);
          const V shift = bias ? load(bias + c) : V{};
          // A ragged vector of channels takes a detour.
          float ragged[M * M * kStep];
          const bool whole = c + kStep <= channels;
          float* to = whole ? images + corner + c : ragged;
          const int64_t to_down = whole ? down : M * kStep, to_across = whole ? across : kStep;
          transform<N, M, Points<N>::template evaluate_transposed<M>>(
              always, [&](int i, int j) FUSELET_INLINED { return load(from + (i * N + j) * kSlab); },
              [&](int i, int j, V value) FUSELET_INLINED {
                if (rows >> i & columns >> j & 1) [[likely]]
                  store(to + i * to_down + j * to_across, at_least(floor, value + shift));
              });
          for (int i = 0; !whole && i < M * M; ++i)
            if (rows >> i / M & columns >> i % M & 1)
              store_first(images + corner + c + i / M * down + i % M * across, load(ragged + i * kStep),
                          channels - c);
        }
      });
}

template <int N, int R>
void filter(const float* from, int64_t from_step, int64_t count, float* to, int64_t to_step) {
  for (int64_t e = 0; e < count; e += kStep) {
    float* next = to + e;
    transform<R, N, Points<N>::template evaluate<R>>(
        always, [&](int i, int j) FUSELET_INLINED { return load(from + (i * R + j) * from_step + e); },
        [&](int i, int j, V value) FUSELET_INLINED {
          store(next, Points<N>::kScale[i][j] * value);
          next = opaque(next + to_step);
        });
  }
}

template <int N, int R>
void filter_gradient(const float* from, int64_t from_step, int64_t count, float* to, int64_t to_step) {
  for (int64_t e = 0; e < count; e += kStep) {
    transform<N, R, Points<N>::template evaluate_transposed<R>>(
        always,
        [&](int i, int j)
            FUSELET_INLINED { return Points<N>::kScale[i][j] * load(from + (i * N + j) * from_step + e); },
        [&](int i, int j, V value) FUSELET_INLINED { store(to + (i * R + j) * to_step + e, value); });
  }
}

template <int N, int R, int M = N - R + 1>
constexpr Transforms transforms() {
  return {N,
          R,
          M,
          load_tiles<N, M, N, Points<N>::interpolate_transposed>,
          load_tiles<M, M, N, Points<N>::template evaluate<M>>,
          store_tiles<N, M>,
          filter<N, R>,
          filter_gradient<N, R>};
}

}  // namespace

constinit const Transforms kTransforms[4] = {transforms<4, 3>(), transforms<5, 2>(), transforms<6, 3>(),
                                             transforms<7, 3>()};

}  // namespace fl::cpu::FUSELET_ISA
