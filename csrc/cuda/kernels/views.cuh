// Views show a tensor as a matrix whose rows are contiguous in short runs. Element (i, j) lies at the sum of
// the offsets of `row(i)` and `column(j)`, so the work of decoding an index is shared along a tile.
//
// Index is unsigned, and a position before the start wraps around to one past the end. Most fields are
// constants, which the compiler folds once everything is inlined.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "cuda/kernels/tiling.h"

namespace fl::cuda {

template <class Index>
struct Place {
  Index offset;
  Index position[kSpatialAxes];
};

template <class Index>
struct Strided {
  static constexpr bool kOverlaps = false;
  Index base, rows, columns, stride;

  FUSELET_DEVICE Place<Index> row(Index i) const { return {base + i * stride}; }
  FUSELET_DEVICE Place<Index> column(Index j) const { return {j}; }
  FUSELET_DEVICE bool inside(const Place<Index>&, const Place<Index>&) const { return true; }
};

/// A row for each output pixel, holding its window in a channels-last tensor: for each of `chunks`, for each
/// tap, `chunk` channels.
template <class Index>
struct Windows {
  static constexpr bool kOverlaps = true;
  Index base, rows, columns;
  Index images, chunk, chunks, pixel_stride;
  WindowAxis axes[kSpatialAxes];

  FUSELET_DEVICE Place<Index> row(Index pixel) const {
    Place<Index> place{base};
    Index stride = pixel_stride;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const WindowAxis& a = axes[axis];
      place.position[axis] = pixel % Index(a.output) * Index(a.stride) - Index(a.padding);
      place.offset += place.position[axis] * stride;
      pixel /= Index(a.output);
      stride *= Index(a.input);
    }
    place.offset += pixel * stride;
    return place;
  }

  FUSELET_DEVICE Place<Index> column(Index j) const {
    Place<Index> place{chunk_number(j) * chunk + j % chunk};
    Index tap = j / chunk, stride = pixel_stride;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const WindowAxis& a = axes[axis];
      place.position[axis] = tap % Index(a.kernel) * Index(a.dilation);
      place.offset += place.position[axis] * stride;
      tap /= Index(a.kernel);
      stride *= Index(a.input);
    }
    return place;
  }

  FUSELET_DEVICE Index chunk_number(Index j) const {
    return j / chunk / Index(axes[0].kernel * axes[1].kernel * axes[2].kernel) % chunks;
  }

  FUSELET_DEVICE bool inside(const Place<Index>& row, const Place<Index>& column) const {
    bool all = true;
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis)
      all &= row.position[axis] + column.position[axis] < Index(axes[axis].input);
    return all;
  }
};

/// A row for each output channel of a filter, in the order of a row of `Windows`.
template <class Index>
struct Filter {
  static constexpr bool kOverlaps = false;
  Index base, rows, columns;
  Index chunk, chunks, taps;

  FUSELET_DEVICE Place<Index> row(Index i) const { return {base + i * columns}; }
  FUSELET_DEVICE Place<Index> column(Index j) const {
    return {chunks == 1 ? j : (j / chunk % taps * chunks + j / chunk / taps) * chunk + j % chunk};
  }
  FUSELET_DEVICE bool inside(const Place<Index>&, const Place<Index>&) const { return true; }
};

/// The filter as one phase of an input gradient meets it: a row for each column of the windows over y,
/// holding the input channels.
template <class Index>
struct PhaseFilter {
  static constexpr bool kOverlaps = false;
  Index base, rows, columns;
  Index chunk, chunks, out_channel_stride;
  Index taps[kSpatialAxes], tap_stride[kSpatialAxes];

  FUSELET_DEVICE Place<Index> row(Index i) const {
    Place<Index> place{base + i % chunk * out_channel_stride};
    Index tap = i / chunk;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      place.offset += tap % taps[axis] * tap_stride[axis];
      tap /= taps[axis];
    }
    place.offset += tap % chunks * chunk * out_channel_stride;
    return place;
  }
  FUSELET_DEVICE Place<Index> column(Index j) const { return {j}; }
  FUSELET_DEVICE bool inside(const Place<Index>&, const Place<Index>&) const { return true; }
};

/// Whether element (i, j) exists, and if so its offset.
template <class View, class Index>
FUSELET_DEVICE bool locate(const View& view, Index i, Index j, Index& offset) {
  const Place<Index> row = view.row(i), column = view.column(j);
  offset = row.offset + column.offset;
  return (i < view.rows) & (j < view.columns) & view.inside(row, column);
}

}  // namespace fl::cuda
