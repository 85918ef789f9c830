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
struct Conv {
  using T = typename Config::T;
  using Index = typename Config::Index;
  static constexpr Index kGroups = Config::geometry.groups;
  static constexpr Index kIn = Config::geometry.in_channels / kGroups;
  static constexpr Index kOut = Config::geometry.out_channels / kGroups;
  static constexpr Index kTaps =
      Config::geometry.axes[0].kernel * Config::geometry.axes[1].kernel * Config::geometry.axes[2].kernel;

  static FUSELET_DEVICE void forward(void* y, long long count, const T* bias, bool relu, const T* x,
                                     const T* w, Index images) {
    Windows<Index> input = input_windows(images);
    const TileOrigin<Config> origin(input.rows, kOut);
    const Index group = origin.product % kGroups;
    input.base = group * kIn;
    const Strided<Index> filter{group * kOut * kTaps * kIn, kOut, kTaps * kIn, kTaps * kIn};
    tiled_product(stage<Config::tiling.a, Config::tiling.tile_m(), kIn, false>(x, input, origin.m),
                  TileOfB<Config, Strided<Index>>{w, filter, origin.n}, input.columns, origin,
                  Strided<Index>{group * kOut, input.rows, kOut, kGroups * kOut},
                  Destination<T>{y, count, bias ? bias + group * kOut : nullptr, relu});
  }

  static FUSELET_DEVICE void weight_grad(void* w, long long count, const T*, bool, const T* y, const T* x,
                                         Index images) {
    Windows<Index> input = input_windows(images);
    const TileOrigin<Config> origin(kOut, input.columns);
    const Index group = origin.product % kGroups;
    input.base = group * kIn;
    const Strided<Index> gradient{group * kOut, input.rows, kOut, kGroups * kOut};
    tiled_product(TileOfA<Config, Strided<Index>>{y, gradient, origin.m},
                  stage<Config::tiling.b, Config::tiling.tile_n(), kIn, false>(x, input, origin.n),
                  input.rows, origin,
                  Strided<Index>{group * kOut * input.columns, kOut, input.columns, input.columns},
                  Destination<T>{w, count});
  }

  static FUSELET_DEVICE void input_grad(void* x, long long count, const T* bias, bool relu, const T* y,
                                        const T* w, Index images) {
    constexpr Index pixels = phase_windows(Config::geometry.axes[0]).output *
                             phase_windows(Config::geometry.axes[1]).output *
                             phase_windows(Config::geometry.axes[2]).output;
    const TileOrigin<Config> origin(images * pixels, kIn);
    const Index group = origin.product % kGroups;
    Phase phase{origin.product / kGroups,
                kIn,
                {group * kOut, images * pixels, kOut, images, kOut, kGroups * kOut},
                {group * kIn, images * pixels, kIn, images, kIn, kGroups * kIn},
                {group * kOut * kTaps * kIn, 0, kIn, kOut, kTaps * kIn}};
    phase.template enter<2>();
    phase.template enter<1>();
    phase.template enter<0>();
    phase.w.rows = phase.y.columns;
    tiled_product(stage<Config::tiling.a, Config::tiling.tile_m(), kOut, true>(y, phase.y, origin.m),
                  TileOfB<Config, PhaseFilter<Index>>{w, phase.w, origin.n}, phase.y.columns, origin, phase.x,
                  Destination<T>{x, count, bias ? bias + group * kIn : nullptr, relu});
  }

 private:
  /// The views of one phase of the input gradient, built up from the innermost axis.
  struct Phase {
    Index number, tap_stride;
    Windows<Index> y, x;
    PhaseFilter<Index> w;

    template <int Axis>
    FUSELET_DEVICE void enter() {
      constexpr WindowAxis a = Config::geometry.axes[Axis], widest = phase_windows(a);
      constexpr Index phases = phase_count(a), period = tap_period(a), kernel = a.kernel, stride = a.stride;
      constexpr Index padding = a.padding, dilation = a.dilation;
      const Index residue = number % phases;
      number /= phases;

      Index first = dilation == 1 ? (residue + padding) % stride : 0;
      while (dilation != 1 && first < kernel && first * dilation % stride != (residue + padding) % stride)
        ++first;
      const Index taps = phases_are_alike(a) ? kernel / period : (kernel + period - 1 - first) / period;
      // The filter is walked backwards, so that the windows over y run forwards. A phase with no tap has no
      // depth, and keeps a divisor of 1.
      const Index divisor = taps ? taps : 1, last = first + (divisor - 1) * period;
      y.axes[Axis] = widest;
      y.axes[Axis].kernel = divisor;
      y.axes[Axis].padding = Index(last * dilation / stride - (residue + padding) / stride);
      y.columns *= taps;
      x.axes[Axis] = {a.input, widest.output, 1, a.stride, -static_cast<long long>(residue), 1};
      w.base += last * tap_stride;
      w.taps[Axis] = divisor;
      w.tap_stride[Axis] = -(period * tap_stride);
      tap_stride *= kernel;
    }
  };

  static FUSELET_DEVICE Windows<Index> input_windows(Index images) {
    constexpr WindowAxis d = Config::geometry.axes[0], h = Config::geometry.axes[1],
                         w = Config::geometry.axes[2];
    return {0,        images * Index(d.output * h.output * w.output), kTaps * kIn, images, kIn, kGroups * kIn,
            {d, h, w}};
  }

  template <Staging S, int Lines, Index Channels, bool Phased>
  static FUSELET_DEVICE auto stage(const T* data, const Windows<Index>& view, Index first_line) {
    constexpr Tiling tiling = Config::tiling;
    if constexpr (S.patch == 0) {
      return Tile<T, Index, Windows<Index>, S, Lines, tiling.depth, tiling.threads()>{data, view, first_line};
    } else {
      return Patch<T, Index, S, Channels, tiling.threads()>{
          data, view, first_line, {kExtent<0, Phased>, kExtent<1, Phased>, kExtent<2, Phased>}};
    }
  }

  template <int Axis, bool Phased>
  static constexpr Index kExtent =
      patch_extent(Phased ? phase_windows(Config::geometry.axes[Axis]) : Config::geometry.axes[Axis]);
};

}  // namespace fl::cuda
