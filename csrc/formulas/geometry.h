// The sizes of convolutions and pooling windows. Both always have three spatial axes: 1-D and 2-D ones get
// leading axes of size 1.
#pragma once

#ifdef __CUDACC__
#define FUSELET_FORMULA __host__ __device__ __forceinline__
#else
#define FUSELET_FORMULA [[gnu::always_inline]] inline
#endif

namespace fl {

inline constexpr int kSpatialAxes = 3;

/// Along one axis, tap k of output o reads input `o * stride - padding + k * dilation`. `padding` is the
/// front padding alone: `output` settles how far the windows run past the back.
struct WindowAxis {
  long long input = 1, output = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;
};

struct ConvGeometry {
  long long batch, in_channels, out_channels, groups;  // Channel counts cover all groups.
  WindowAxis axes[kSpatialAxes];
};

struct PoolGeometry {
  long long batch, channels;
  /// If set, output o covers inputs [floor(o * input / output), ceil((o + 1) * input / output)), `kernel` is
  /// an upper bound on that length, and stride, padding and dilation keep their defaults.
  long long adaptive;
  /// Averages divide by this if it is not zero, and otherwise by the product of `Window::divisor`.
  long long divisor_override;
  long long count_padding;
  WindowAxis axes[kSpatialAxes];
};

/// One output's window along one axis: taps [first, last) are inside, and tap k reads `origin + k *
/// dilation`.
struct Window {
  long long origin, first, last, divisor;
};

FUSELET_FORMULA constexpr Window pool_window(const PoolGeometry& pool, int axis, long long output) {
  const WindowAxis& a = pool.axes[axis];
  if (pool.adaptive) {
    const long long origin = output * a.input / a.output;
    const long long length = ((output + 1) * a.input + a.output - 1) / a.output - origin;
    return {origin, 0, length, length};
  }
  const long long origin = output * a.stride - a.padding;
  const long long first = origin < 0 ? (a.dilation - 1 - origin) / a.dilation : 0;
  const long long inside = (a.input - origin + a.dilation - 1) / a.dilation;
  const long long last = inside < a.kernel ? inside : a.kernel;
  const long long padded = a.input + a.padding - origin;
  return {origin, first, last, !pool.count_padding ? last - first : padded < a.kernel ? padded : a.kernel};
}

}  // namespace fl
