// A convolution in which each channel is a group of its own, so that there is no sum over channels to tile:
//
//   y[p, c] = sum over t of x[p + t, c] w[c, t]
//
// A block has `Config::across` threads along vectors of `Config::vector` channels, and the rest along pixels.
// Blocks along y take further channels. The views are those of conv.cuh, for group 0.
#pragma once

#include "cuda/kernels/conv.cuh"

namespace fl::cuda {

template <class Config>
struct DepthwiseThread {
  static constexpr unsigned kDown = Config::threads / Config::across,
                            kBlockChannels = Config::across * Config::vector;
  const unsigned top = threadIdx.x / Config::across, left = threadIdx.x % Config::across * Config::vector;
  const typename Config::Index first_channel = blockIdx.y * kBlockChannels, channel = first_channel + left;
  const bool active = top < kDown && channel < Config::geometry.groups;
};

/// A vector of channels of element (i, j), or zeros.
template <int N, class T, class View, class Index>
FUSELET_DEVICE Pack<T, N> load_element(const T* channels, const View& view, Index i, Index j) {
  Index offset;
  return locate(view, i, j, offset) ? load<N>(channels + offset) : Pack<T, N>{};
}

template <int N, class Sum, class A, class B>
FUSELET_DEVICE void add_product(Pack<Sum, N>& sums, const Pack<A, N>& a, const Pack<B, N>& b) {
#pragma unroll
  for (int v = 0; v < N; ++v) sums[v] = formulas::mul_add(Sum(a[v]), Sum(b[v]), sums[v]);
}

/// The forward pass, or one phase of the input gradient. A thread computes `Config::pixels` pixels, and the
/// block first turns its part of the filter channels-last.
template <class Config, class T, class Index, class Taps, class View>
FUSELET_DEVICE void depthwise_sweep(const T* data, const Windows<Index>& windows, const T* w,
                                    const Taps& filter, const View& out_view, T* out, const T* bias,
                                    bool relu) {
  using Thread = DepthwiseThread<Config>;
  constexpr int V = Config::vector;
  constexpr Index most_taps = ConvShape<Config>::kWindow;
  const Thread thread;
  Arithmetic<T>* const weights = dynamic_shared<Arithmetic<T>>();
  for (unsigned i = threadIdx.x; i < most_taps * Thread::kBlockChannels; i += Config::threads) {
    const Index tap = i % most_taps, channel = i / most_taps;
    if (tap < windows.columns && thread.first_channel + channel < Config::geometry.groups)
      weights[tap * Thread::kBlockChannels + channel] =
          w[(thread.first_channel + channel) * most_taps + filter.row(tap).offset];
  }
  __syncthreads();
  if (!thread.active) return;

  const Index first = Index(blockIdx.x) * (Config::pixels * Thread::kDown) + thread.top;
  Pack<Arithmetic<T>, V> sums[Config::pixels] = {};
#pragma unroll 3
  for (Index tap = 0; tap < windows.columns; ++tap) {
    const auto weight = load<V>(weights + tap * Thread::kBlockChannels + thread.left);
#pragma unroll
    for (unsigned p = 0; p < Config::pixels; ++p)
      add_product(sums[p], load_element<V>(data + thread.channel, windows, first + p * Thread::kDown, tap),
                  weight);
  }
  const auto offsets = load_bias<V>(bias, thread.channel);
#pragma unroll
  for (unsigned p = 0; p < Config::pixels; ++p) {
    Index offset;
    if (locate(out_view, first + p * Thread::kDown, Index{0}, offset))
      store(out + thread.channel + offset, finish<T>(sums[p], offsets, relu));
  }
}

template <class Config>
FUSELET_DEVICE void depthwise_forward(typename Config::T* y, long long, const typename Config::T* bias,
                                      bool relu, const typename Config::T* x, const typename Config::T* w,
                                      typename Config::Index images) {
  using Matrix = Strided<typename Config::Index>;
  const auto input = ConvShape<Config>::input_windows(images, 1);
  depthwise_sweep<Config>(x, input, w, Matrix{0, input.columns, 1, 1},
                          Matrix{0, input.rows, 1, input.pixel_stride}, y, bias, relu);
}

/// Blocks along z take the phases.
template <class Config>
FUSELET_DEVICE void depthwise_input_grad(typename Config::T* x, long long, const typename Config::T* bias,
                                         bool relu, const typename Config::T* y, const typename Config::T* w,
                                         typename Config::Index images) {
  const Phase<Config> phase(images, blockIdx.z, 0, 1);
  depthwise_sweep<Config>(y, phase.y, w, phase.w, phase.x, x, bias, relu);
}

/// Each block along x sums a range of pixels into `count` partial results of its own. Blocks along z take
/// `Config::taps` taps each.
template <class Config>
FUSELET_DEVICE void depthwise_weight_grad(Arithmetic<typename Config::T>* partials, long long count,
                                          const void*, bool, const typename Config::T* y,
                                          const typename Config::T* x, typename Config::Index images) {
  using Thread = DepthwiseThread<Config>;
  using Index = typename Config::Index;
  using Sum = Arithmetic<typename Config::T>;
  constexpr int V = Config::vector;
  const Thread thread;
  const auto input = ConvShape<Config>::input_windows(images, 1);
  const Index share = (input.rows + gridDim.x - 1) / gridDim.x, first = blockIdx.x * share;
  const Index last = first + share < input.rows ? first + share : input.rows;
  const Index first_tap = Config::taps < input.columns ? blockIdx.z * Config::taps : 0;

  Pack<Sum, V> sums[Config::taps] = {};
#pragma unroll 2
  for (Index pixel = first + thread.top; thread.active && pixel < last; pixel += Thread::kDown) {
    const auto gradient = load<V>(y + (pixel * input.pixel_stride + thread.channel));
#pragma unroll
    for (unsigned t = 0; t < Config::taps; ++t)
      add_product(sums[t], load_element<V>(x + thread.channel, input, pixel, first_tap + t), gradient);
  }

  Sum* const shared = dynamic_shared<Sum>();
#pragma unroll
  for (unsigned t = 0; t < Config::taps; ++t)
    store(shared + (t * Config::threads + threadIdx.x) * V, sums[t]);
  __syncthreads();
  for (unsigned i = threadIdx.x; i < Config::taps * Thread::kBlockChannels; i += Config::threads) {
    const unsigned t = i / Thread::kBlockChannels, c = i % Thread::kBlockChannels;
    Sum total = 0;
    for (unsigned row = 0; row < Thread::kDown; ++row)
      total += shared[t * Config::threads * V + row * Thread::kBlockChannels + c];
    if (first_tap + t < input.columns && thread.first_channel + c < Config::geometry.groups)
      partials[blockIdx.x * count + (thread.first_channel + c) * input.columns + first_tap + t] = total;
  }
}

}  // namespace fl::cuda
