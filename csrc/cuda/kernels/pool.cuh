// Max and average pooling over channels-last tensors. A thread takes a vector of channels at one pixel of the
// result. The gradients gather from the windows that cover an input, so they need no atomics.
//
// A Config names the types T, Winner and Index, and the constants `geometry`, `vector` and `lanes`.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "formulas/geometry.h"

namespace fl::cuda {

/// Decodes the number of a vector in a tensor whose axes have the given sizes.
template <class Config>
struct PoolPixel {
  using Index = typename Config::Index;
  Index image, d, h, w, channel;

  FUSELET_DEVICE PoolPixel(Index i, Index depth, Index height, Index width) {
    constexpr Index vectors = Config::geometry.channels / Config::vector;
    channel = i % vectors * Config::vector;
    i /= vectors;
    w = i % width;
    h = i / width % height;
    d = i / width / height % depth;
    image = i / width / height / depth;
  }
};

template <class Real>
FUSELET_DEVICE Real average_divisor(const PoolGeometry& g, const Window& d, const Window& h,
                                    const Window& w) {
  return g.divisor_override ? Real(g.divisor_override)
                            : Real(int(d.divisor) * int(h.divisor) * int(w.divisor));
}

/// Of two taps, whether `value` beats `best`: the first maximum wins, except that the last NaN beats it.
template <class Real>
FUSELET_DEVICE bool beats(Real value, int tap, Real best, int best_tap) {
  if (value != value) return best == best || tap > best_tap;
  return value > best || (value == best && tap < best_tap);
}

/// `Config::lanes` neighbouring threads share the taps of a window.
template <class Config, bool Maximum>
FUSELET_DEVICE void pool(const typename Config::T* x, typename Config::T* y, typename Config::Winner* winners,
                         typename Config::Index count) {
  using T = typename Config::T;
  using Index = typename Config::Index;

  using Real = Arithmetic<T>;
  constexpr PoolGeometry g = Config::geometry;
  constexpr int V = Config::vector, lanes = Config::lanes;
  constexpr int height = g.axes[1].kernel, width = g.axes[2].kernel, taps = g.axes[0].kernel * height * width;
  const Index wanted = (Index(blockIdx.x) * blockDim.x + threadIdx.x) / lanes;
  const Index i = wanted < count ? wanted : count - 1;  // Spare threads must still join the shuffles.
  const PoolPixel<Config> out(i, g.axes[0].output, g.axes[1].output, g.axes[2].output);
  const Window windows[] = {pool_window(g, 0, out.d), pool_window(g, 1, out.h), pool_window(g, 2, out.w)};

  Real result[V];
  int winner[V];
#pragma unroll
  for (int v = 0; v < V; ++v) {
    result[v] = Maximum ? -__uint_as_float(0x7f800000) : 0;
    winner[v] = taps;
  }
#pragma unroll 9
  for (int first = 0; first < taps; first += lanes) {
    const int tap = first + threadIdx.x % lanes;
    const int digits[] = {tap / width / height, tap / width % height, tap % width};
    Index pixel = out.image;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      inside &= digits[axis] >= int(windows[axis].first) && digits[axis] < int(windows[axis].last);
      pixel = pixel * Index(g.axes[axis].input) +
              Index(windows[axis].origin + digits[axis] * g.axes[axis].dilation);
    }
    const Pack<T, V> values = inside ? load<V>(x + (pixel * Index(g.channels) + out.channel)) : Pack<T, V>{};
#pragma unroll
    for (int v = 0; v < V; ++v) {
      if constexpr (!Maximum) {
        result[v] += values[v];
      } else if (inside && beats<Real>(values[v], tap, result[v], winner[v])) {
        result[v] = values[v];
        winner[v] = tap;
      }
    }
  }

  Pack<T, V> results;
  Pack<typename Config::Winner, V> winning_taps;
#pragma unroll
  for (int v = 0; v < V; ++v) {
#pragma unroll
    for (int distance = 1; distance < lanes; distance *= 2) {
      const Real other = __shfl_xor_sync(kAllLanes, result[v], distance);
      if constexpr (!Maximum) {
        result[v] += other;
      } else if (const int tap = __shfl_xor_sync(kAllLanes, winner[v], distance);
                 beats(other, tap, result[v], winner[v])) {
        result[v] = other;
        winner[v] = tap;
      }
    }
    results[v] =
        Maximum ? result[v] : result[v] / average_divisor<Real>(g, windows[0], windows[1], windows[2]);
    winning_taps[v] = winner[v];
  }
  if (wanted >= count || threadIdx.x % lanes != 0) return;
  if (y) store(y + i * V, results);
  if (Maximum && winners) store(winners + i * V, winning_taps);
}

/// Calls visit(output, window, tap) for each window that covers an input along one axis.
template <class Config, int Axis, class Index, class Visit>
FUSELET_DEVICE void for_each_cover(Index input, Visit visit) {
  constexpr PoolGeometry g = Config::geometry;
  constexpr WindowAxis a = g.axes[Axis];
  if constexpr (g.adaptive) {
    const Index last = ((input + 1ull) * a.output - 1) / a.input;
    for (Index output = 1ull * input * a.output / a.input; output <= last; ++output) {
      const Window window = pool_window(g, Axis, output);
      visit(output, window, int(input - Index(window.origin)));
    }
  } else {
    constexpr Index stride = a.stride, dilation = a.dilation, span = (a.kernel - 1) * a.dilation + 1;
    const Index padded = input + Index(a.padding);
#pragma unroll 3
    for (Index back = 0; back < (span + stride - 1) / stride; ++back) {
      const Index output = padded / stride - back, distance = padded % stride + back * stride;
      if (output < Index(a.output) && distance < span && distance % dilation == 0)
        visit(output, pool_window(g, Axis, output), int(distance / dilation));
    }
  }
}

template <class Config, bool Maximum>
FUSELET_DEVICE void pool_grad(typename Config::T* x, const typename Config::T* y,
                              const typename Config::Winner* winners, typename Config::Index count) {
  using T = typename Config::T;
  using Index = typename Config::Index;
  using Real = Arithmetic<T>;
  constexpr int V = Config::vector;
  constexpr WindowAxis depth = Config::geometry.axes[0], height = Config::geometry.axes[1],
                       width = Config::geometry.axes[2];
  const Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const PoolPixel<Config> in(i, depth.input, height.input, width.input);

  Real total[V] = {};
  for_each_cover<Config, 0>(in.d, [&](Index d, const Window& window_d, int tap_d) {
    for_each_cover<Config, 1>(in.h, [&](Index h, const Window& window_h, int tap_h) {
      for_each_cover<Config, 2>(in.w, [&](Index w, const Window& window_w, int tap_w) {
        constexpr PoolGeometry g = Config::geometry;
        const Index pixel = ((in.image * Index(g.axes[0].output) + d) * Index(g.axes[1].output) + h) *
                                Index(g.axes[2].output) +
                            w;
        const Index offset = pixel * Index(g.channels) + in.channel;
        const Pack<T, V> gradient = load<V>(y + offset);
        if constexpr (Maximum) {
          const int tap = (tap_d * int(g.axes[1].kernel) + tap_h) * int(g.axes[2].kernel) + tap_w;
          const auto winner = load<V>(winners + offset);
#pragma unroll
          for (int v = 0; v < V; ++v) total[v] += winner[v] == tap ? Real(gradient[v]) : 0;
        } else {
#pragma unroll
          for (int v = 0; v < V; ++v)
            total[v] += gradient[v] / average_divisor<Real>(g, window_d, window_h, window_w);
        }
      });
    });
  });
  Pack<T, V> results;
#pragma unroll
  for (int v = 0; v < V; ++v) results[v] = total[v];
  store(x + i * V, results);
}

}  // namespace fl::cuda
