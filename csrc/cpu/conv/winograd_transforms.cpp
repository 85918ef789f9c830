#include "cpu/conv/winograd_transforms.h"

#include "cpu/conv/winograd_points.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;

/// A linear map along one axis.
template <int In, int Out, auto function>
struct Along {
  static constexpr int kIn = In, kOut = Out;
  FUSELET_INLINE static void apply(const V (&in)[In], V (&out)[Out]) { function(in, out); }
};

template <Filtering F>
using Interpolate = Along<F.points, F.points, Points<F.points>::interpolate_transposed>;
template <int Count, Filtering F>
using Evaluate = Along<Count, F.points, Points<F.points>::template evaluate<Count>>;
template <int Count, Filtering F>
using Collect = Along<F.points, Count, Points<F.points>::template evaluate_transposed<Count>>;

/// Maps each column of a block and then each row, which it passes to `write(i, row)`. Columns that are not
/// `present` are zero.
template <class Down, class Across, class Present, class Read, class Write>
FUSELET_INLINE void transform(const Present& present, const Read& read, const Write& write) {
  V half[Down::kOut][Across::kIn];
  unrolled<Across::kIn>([&](int j) FUSELET_INLINED {
    V in[Down::kIn], out[Down::kOut]{};
    if (present(j)) [[likely]] {
      unrolled<Down::kIn>([&](int i) FUSELET_INLINED { in[i] = opaque(read(i, j)); });
      Down::apply(in, out);
    }
    unrolled<Down::kOut>([&](int i) FUSELET_INLINED { half[i][j] = opaque(out[i]); });
  });
  unrolled<Down::kOut>([&](int i) FUSELET_INLINED {
    V out[Across::kOut];
    Across::apply(half[i], out);
    Tile<float, Across::kOut, 1> row;
    row.each([&](int j, int, V& value) FUSELET_INLINED { value = out[j]; });
    write(i, row);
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

/// Calls `body(tile, offset of its corner, rows inside, columns inside)` for tiles of Rows x Columns pixels.
template <Filtering Down, Filtering Across, int Rows, int Columns, class F>
FUSELET_INLINE void for_each_tile(const View& view, const TileRun& tiles, const F& body) {
  Point index = position_of(tiles.first, tiles.extents);
  for (int64_t tile = 0; tile < tiles.count; advance_row(index, tiles.extents)) {
    const int64_t plane = view.origin[1] + index[1] * view.steps[1];
    const int64_t top = first_pixel<Down.outputs()>(view, kHeight, index[kHeight]);
    const unsigned rows = plane >= 0 && plane < view.size[1]
                              ? bits_inside(top, pixel_step(view, kHeight), Rows, view.size[kHeight])
                              : 0;
    const int64_t row_offset = dot({index[0], plane, top, 0}, view.strides);
    for (int64_t across = index[kWidth]; across < tiles.extents[kWidth] && tile < tiles.count;
         ++across, ++tile) {
      const int64_t left = first_pixel<Across.outputs()>(view, kWidth, across);
      body(tile, row_offset + left * view.strides[kWidth], rows,
           bits_inside(left, pixel_step(view, kWidth), Columns, view.size[kWidth]));
    }
  }
}

/// Where a channel of the first point of a tile lies.
FUSELET_INLINE int64_t slab_offset(const TileRun& tiles, int64_t tile, uint64_t channel) {
  return (channel / kSlab * tiles.count + tile) * tiles.pitch + channel % kSlab;
}

template <Filtering Down, Filtering Across, class DownMap, class AcrossMap>
void load_tiles(const View& view, const float* images, int64_t channels, const TileRun& tiles,
                const float* zeros, float* slabs) {
  const int64_t down = pixel_step(view, kHeight) * view.strides[kHeight],
                across = pixel_step(view, kWidth) * view.strides[kWidth];
  for_each_tile<Down, Across, DownMap::kIn, AcrossMap::kIn>(
      view, tiles, [&](int64_t tile, int64_t corner, unsigned rows, unsigned columns) FUSELET_INLINED {
        const float* row[DownMap::kIn];
        unrolled<DownMap::kIn>(
            [&](int i) FUSELET_INLINED { row[i] = rows >> i & 1 ? images + corner + i * down : zeros; });
        for (int64_t c = 0; c < channels; c += kStep) {
          float* to = slabs + slab_offset(tiles, tile, c);
          int64_t offset = c - across;
          transform<DownMap, AcrossMap>(
              [&](int j) FUSELET_INLINED {
                offset = opaque(offset + across);
                return columns >> j & 1;
              },
              [&](int i, int) FUSELET_INLINED { return load(row[i] + offset); },
              [&](int i, auto& points) FUSELET_INLINED {
                points.each([&](int j, int, V value) FUSELET_INLINED {
                  store(to + (i * Across.points + j) * kSlab, opaque(value));
                });
              });
        }
      });
}

/// The rare way out for a tile that ends within a vector of channels.
[[gnu::noinline]] void store_ragged(const V* values, int columns, unsigned inside, float* images,
                                    int64_t element, int64_t across, int64_t channel, int lanes,
                                    const Ending<float>& ending) {
  for (int j = 0; j < columns; ++j, element += across) {
    if (!(inside >> j & 1)) continue;
    Tile<float, 1, 1> pixel{{{values[j]}}};
    ending.apply(pixel, channel, [&](int) { return element; });
    store_lanes(images + element, pixel.sums[0][0], lanes);
  }
}

template <Filtering Down, Filtering Across>
void store_tiles(const float* slabs, const TileRun& tiles, const View& view, float* images, int64_t channels,
                 const Ending<float>& ending) {
  constexpr int height = Down.outputs(), width = Across.outputs();
  const int64_t down = pixel_step(view, kHeight) * view.strides[kHeight],
                across = pixel_step(view, kWidth) * view.strides[kWidth];
  const bool plain = ending.is_plain();
  for_each_tile<Down, Across, height, width>(
      view, tiles, [&](int64_t tile, int64_t corner, unsigned rows, unsigned columns) FUSELET_INLINED {
        for (int64_t c = 0; c < channels; c += kStep) {
          const float* from = slabs + slab_offset(tiles, tile, c);
          transform<Collect<height, Down>, Collect<width, Across>>(
              always,
              [&](int i, int j) FUSELET_INLINED { return load(from + (i * Across.points + j) * kSlab); },
              [&](int i, auto& pixels) FUSELET_INLINED {
                if (!(rows >> i & 1)) [[unlikely]]
                  return;
                const int64_t first = opaque(corner + i * down + c);
                if (c + kStep > channels) [[unlikely]] {
                  V values[width];
                  pixels.each([&](int j, int, V value) FUSELET_INLINED { values[j] = value; });
                  return store_ragged(values, width, columns, images, first, across, c, channels - c, ending);
                }
                // A tile's first column is always inside.
                if (!plain)
                  ending.apply(pixels, c, [&](int j) FUSELET_INLINED {
                    return first + (columns >> j & 1 ? j * across : 0);
                  });
                pixels.each([&](int j, int, V value) FUSELET_INLINED {
                  if (columns >> j & 1) [[likely]]
                    store(images + first + j * across, value);
                });
              });
        }
      });
}

/// S along both axes.
template <Filtering Down, Filtering Across>
constexpr auto kScale = [] {
  std::array<float, Down.points * Across.points> table{};
  for (int i = 0; i < table.size(); ++i)
    table[i] =
        Points<Down.points>::scale(i / Across.points) * Points<Across.points>::scale(i % Across.points);
  return table;
}();

template <Filtering Down, Filtering Across>
void filter(const float* from, int64_t from_step, int64_t count, float* to, int64_t to_step) {
  for (int64_t e = 0; e < count; e += kStep) {
    float* next = to + e;
    transform<Evaluate<Down.taps, Down>, Evaluate<Across.taps, Across>>(
        always,
        [&](int i, int j) FUSELET_INLINED { return load(from + (i * Across.taps + j) * from_step + e); },
        [&](int i, auto& points) FUSELET_INLINED {
          points.each([&](int j, int, V value) FUSELET_INLINED {
            store(next, kScale<Down, Across>[i * Across.points + j] * opaque(value));
            next = opaque(next + to_step);
          });
        });
  }
}

template <Filtering Down, Filtering Across>
void filter_gradient(const float* from, int64_t from_step, int64_t count, float* to, int64_t to_step) {
  for (int64_t e = 0; e < count; e += kStep) {
    transform<Collect<Down.taps, Down>, Collect<Across.taps, Across>>(
        always,
        [&](int i, int j) FUSELET_INLINED {
          const int point = i * Across.points + j;
          return kScale<Down, Across>[point] * load(from + point* from_step + e);
        },
        [&](int i, auto& taps) FUSELET_INLINED {
          taps.each([&](int j, int, V value)
                        FUSELET_INLINED { store(to + (i * Across.taps + j) * to_step + e, opaque(value)); });
        });
  }
}

template <Filtering Down, Filtering Across>
constexpr Transforms kBoth{
    Down,
    Across,
    load_tiles<Down, Across, Interpolate<Down>, Interpolate<Across>>,
    load_tiles<Down, Across, Evaluate<Down.outputs(), Down>, Evaluate<Across.outputs(), Across>>,
    store_tiles<Down, Across>,
    filter<Down, Across>,
    filter_gradient<Down, Across>};
template <int Outputs, int Taps, Filtering F = Filtering{Outputs + Taps - 1, Taps}>
constexpr Transforms kSquare = kBoth<F, F>;
template <int Outputs, int Taps>
constexpr Transforms kLine = kBoth<Filtering{1, 1}, Filtering{Outputs + Taps - 1, Taps}>;

constexpr Transforms kAll[] = {kSquare<2, 3>, kSquare<4, 2>, kSquare<4, 3>, kLine<7, 2>,
                               kLine<6, 3>,   kLine<5, 4>,   kLine<4, 5>,   kLine<2, 7>,
                               kSquare<5, 3>, kSquare<4, 4>, kSquare<3, 5>};

}  // namespace

constinit const std::span<const Transforms> kTransforms = kAll;

}  // namespace fl::cpu::FUSELET_ISA
