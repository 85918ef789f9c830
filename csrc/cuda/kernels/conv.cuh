// The passes of a channels-last convolution as products, one for each group. With p an output pixel, t a tap,
// and c and o the input and output channels:
//
//   forward           y[p, o]      = sum over (t, c) of x[p + t, c] w[o, t, c]
//   input gradient    x[q, c]      = sum over (t, o) of y[q - t, o] w[o, t, c], one product for each phase
//   weight gradient   w[o, (t, c)] = sum over p      of y[p, o] x[p + t, c]
//
// The Config also has a constant `geometry`. Only the number of images is a run-time value.
#pragma once

#include "cuda/kernels/product.cuh"

namespace fl::cuda {

template <class Config>
struct ConvShape {
  using T = typename Config::T;
  using Index = typename Config::Index;
  static constexpr Index kGroups = Config::geometry.groups;
  static constexpr Index kIn = Config::geometry.in_channels / kGroups;
  static constexpr Index kOut = Config::geometry.out_channels / kGroups;
  static constexpr Index kWindow = Config::geometry.axes[0].kernel * Config::geometry.axes[1].kernel *
                                   Config::geometry.axes[2].kernel * kIn;

  template <int Axis, bool Phased>
  static constexpr Index kExtent =
      patch_extent(Phased ? phase_windows(Config::geometry.axes[Axis]) : Config::geometry.axes[Axis]);

  static FUSELET_DEVICE Filter<Index> filter(Index group, Index chunk) {
    return {group * kOut * kWindow, kOut, kWindow, chunk, kIn / chunk, kWindow / kIn};
  }

  static FUSELET_DEVICE Windows<Index> input_windows(Index images, Index chunk) {
    constexpr WindowAxis d = Config::geometry.axes[0], h = Config::geometry.axes[1],
                         w = Config::geometry.axes[2];
    return {0,
            images * Index(d.output * h.output * w.output),
            kWindow,
            images,
            chunk,
            kIn / chunk,
            kGroups * kIn,
            {d, h, w}};
  }

  /// The windows are over x, or if `Phased`, over y.
  template <Staging S, int Lines, bool Phased>
  static FUSELET_DEVICE auto stage(const T* data, const Windows<Index>& view, Index first_line) {
    constexpr Tiling tiling = Config::tiling;
    if constexpr (S.patch == 0) {
      return Tile<T, Index, Windows<Index>, S, Lines, tiling.depth, tiling.threads()>{data, view, first_line};
    } else {
      return Patch<T, Index, S, tiling.chunk, tiling.threads()>{
          data, view, first_line, {kExtent<0, Phased>, kExtent<1, Phased>, kExtent<2, Phased>}};
    }
  }
};

template <class Config, class Shape = ConvShape<Config>>
FUSELET_DEVICE void conv_forward(void* y, long long count, const typename Config::T* bias, bool relu,
                                 const typename Config::T* x, const typename Config::T* w,
                                 typename Config::Index images) {
  using Matrix = Strided<typename Config::Index>;
  constexpr auto out = Shape::kOut, window = Shape::kWindow;
  auto input = Shape::input_windows(images, Config::tiling.chunk);
  const TileOrigin<Config> origin(input.rows, out);
  const auto group = origin.product % Shape::kGroups;
  input.base = group * Shape::kIn;
  const auto filter = Shape::filter(group, Config::tiling.chunk);
  tiled_product(Shape::template stage<Config::tiling.a, Config::tiling.tile_m(), false>(x, input, origin.m),
                TileOfB<Config, Filter<typename Config::Index>>{w, filter, origin.n}, window, origin,
                Matrix{group * out, input.rows, out, Shape::kGroups * out},
                {y, count, bias ? bias + group * out : nullptr, relu});
}

template <class Config, class Shape = ConvShape<Config>>
FUSELET_DEVICE void conv_weight_grad(void* w, long long count, const void*, bool, const typename Config::T* y,
                                     const typename Config::T* x, typename Config::Index images) {
  using Matrix = Strided<typename Config::Index>;
  constexpr auto out = Shape::kOut, window = Shape::kWindow;
  auto input = Shape::input_windows(images, Config::tiling.chunk);
  const TileOrigin<Config> origin(out, window);
  const auto group = origin.product % Shape::kGroups;
  input.base = group * Shape::kIn;
  const Matrix gradient{group * out, input.rows, out, Shape::kGroups * out};
  tiled_product(TileOfA<Config, Matrix>{y, gradient, origin.m},
                Shape::template stage<Config::tiling.b, Config::tiling.tile_n(), false>(x, input, origin.n),
                input.rows, origin, Shape::filter(group, Config::tiling.chunk), {w, count});
}

/// The views of one phase of the input gradient, built up from the innermost axis.
template <class Config>
struct Phase {
  using Index = typename Config::Index;
  using Shape = ConvShape<Config>;
  static constexpr Index kIn = Shape::kIn, kOut = Shape::kOut;
  static constexpr Index kPixels = phase_windows(Config::geometry.axes[0]).output *
                                   phase_windows(Config::geometry.axes[1]).output *
                                   phase_windows(Config::geometry.axes[2]).output;
  Windows<Index> y, x;
  PhaseFilter<Index> w;

  FUSELET_DEVICE Phase(Index images, Index number, Index group, Index chunk)
      : y{group * kOut, images * kPixels, kOut, images, chunk, kOut / chunk, Shape::kGroups * kOut},
        x{group * kIn, images * kPixels, kIn, images, kIn, 1, Shape::kGroups * kIn},
        w{group * kOut * Shape::kWindow, kOut, kIn, chunk, kOut / chunk, Shape::kWindow} {
    enter<kSpatialAxes - 1>(number, kIn);
  }

 private:
  template <int Axis>
  FUSELET_DEVICE void enter(Index number, Index tap_stride) {
    constexpr WindowAxis a = Config::geometry.axes[Axis], widest = phase_windows(a);
    constexpr Index phases = phase_count(a), period = tap_period(a), kernel = a.kernel, stride = a.stride;
    constexpr Index padding = a.padding, dilation = a.dilation;
    const Index residue = number % phases, shift = residue + padding;

    Index first = dilation == 1 ? shift % stride : 0;
    while (dilation != 1 && first < kernel && first * dilation % stride != shift % stride) ++first;
    const Index taps = phases_are_alike(a) ? kernel / period : (kernel + period - 1 - first) / period;
    // The filter is walked backwards, so that the windows over y run forwards. A phase with no tap has no
    // depth, and keeps a divisor of 1.
    const Index divisor = taps && widest.kernel > 1 ? taps : 1, last = first + (divisor - 1) * period;
    y.axes[Axis] = widest;
    y.axes[Axis].kernel = divisor;
    y.axes[Axis].padding = Index(last * dilation / stride - shift / stride);
    y.columns *= taps;
    x.axes[Axis] = {a.input, widest.output, 1, a.stride, -static_cast<long long>(residue), 1};
    w.rows = y.columns;
    w.base += last * tap_stride;
    w.taps[Axis] = divisor;
    w.tap_stride[Axis] = -(period * tap_stride);
    if constexpr (Axis > 0) enter<Axis - 1>(number / phases, tap_stride * kernel);
  }
};

template <class Config, class Shape = ConvShape<Config>>
FUSELET_DEVICE void conv_input_grad(void* x, long long count, const typename Config::T* bias, bool relu,
                                    const typename Config::T* y, const typename Config::T* w,
                                    typename Config::Index images) {
  using Index = typename Config::Index;
  constexpr Index in = Shape::kIn;
  const TileOrigin<Config> origin(images * Phase<Config>::kPixels, in);
  const Index group = origin.product % Shape::kGroups;
  const Phase<Config> phase(images, origin.product / Shape::kGroups, group, Config::tiling.chunk);
  tiled_product(Shape::template stage<Config::tiling.a, Config::tiling.tile_m(), true>(y, phase.y, origin.m),
                TileOfB<Config, PhaseFilter<Index>>{w, phase.w, origin.n}, phase.y.columns, origin, phase.x,
                {x, count, bias ? bias + group * in : nullptr, relu});
}

}  // namespace fl::cuda
