// Every way to resize is a sparse matrix along each axis, and its gradient is the transposes of those.
#include "ops/resample.h"

#include <array>
#include <bit>
#include <cmath>
#include <memory>
#include <unordered_map>

#include "core/layout.h"
#include "graph/routine_call.h"
#include "graph/routines/resample.h"
#include "graph/transfer.h"
#include "ops/elementwise.h"
#include "ops/windows.h"

namespace fl::ops {
namespace {

struct Tap {
  int64_t source;
  double weight;
};
using SparseRows = std::vector<std::vector<Tap>>;

// Keys's cubic convolution kernel with slope `a` at distance 1, or the tent.
double filter_weight(Filter filter, double distance, double a) {
  const double x = std::abs(distance);
  if (filter == Filter::Linear) return std::max(1 - x, 0.0);
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// PyTorch finds the nearest pixel in float32, and at a boundary that decides which one it is.
int64_t nearest_source(int64_t output, int64_t inputs, double spacing, bool exact) {
  const float position = exact ? (output + 0.5) * float(spacing) : output * float(spacing);
  return std::min<int64_t>(position, inputs - 1);
}

std::vector<Tap> taps_around(double centre, int64_t inputs, double spacing, const ResampleOptions& options) {
  const double stretch = options.antialias ? std::max(spacing, 1.0) : 1;
  const double reach = (options.filter == Filter::Linear ? 1 : 2) * stretch;
  std::vector<Tap> taps;
  double total = 0;
  for (int64_t i = std::floor(centre - reach) + 1; i < centre + reach; ++i) {
    // Past the edges, a widened filter is cut off, and a plain one sees the edge repeated.
    const int64_t source = std::clamp<int64_t>(i, 0, inputs - 1);
    const double weight =
        filter_weight(options.filter, (i - centre) / stretch, options.antialias ? -0.5 : -0.75);
    if (weight == 0 || (options.antialias && source != i)) continue;
    if (taps.empty() || taps.back().source != source) taps.push_back({source, 0});
    taps.back().weight += weight;
    total += weight;
  }
  for (Tap& tap : taps) tap.weight /= total;
  return taps;
}

SparseRows filter_matrix(int axis, int64_t inputs, const ResampleOptions& options) {
  const int64_t outputs = options.size[axis];
  const double spacing = options.align_corners
                             ? (inputs - 1.0) / std::max<int64_t>(outputs - 1, 1) * (outputs > 1)
                         : options.spacing.empty() ? double(inputs) / outputs
                                                   : options.spacing[axis];
  const bool has_centres = !options.align_corners || options.antialias;
  SparseRows rows(outputs);
  for (int64_t i = 0; i < outputs; ++i)
    rows[i] =
        options.filter < Filter::Linear
            ? std::vector<Tap>{{nearest_source(i, inputs, spacing, options.filter == Filter::NearestExact),
                                1}}
            : taps_around(has_centres ? (i + 0.5) * spacing - 0.5 : i * spacing, inputs, spacing, options);
  return rows;
}

SparseRows transposed_matrix(const SparseRows& rows, int64_t columns) {
  SparseRows result(columns);
  for (size_t row = 0; row < rows.size(); ++row)
    for (const Tap& tap : rows[row]) result[tap.source].push_back({int64_t(row), tap.weight});
  return result;
}

/// The operands of `Routine::Resample` in one direction.
struct Resampling {
  Resampling(const std::array<SparseRows, kSpatialAxes>& matrices, DType dtype, Device device) {
    std::vector<int64_t> first{0}, from;
    std::vector<double> factors;
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      output[axis] = matrices[axis].size();
      for (const std::vector<Tap>& row : matrices[axis]) {
        for (const Tap& tap : row) from.push_back(tap.source), factors.push_back(tap.weight);
        first.push_back(from.size());
      }
    }
    const std::vector<float> narrow(factors.begin(), factors.end());
    starts = upload(first.data(), DType::Int64, {std::ssize(first)}, device);
    sources = upload(from.data(), DType::Int64, {std::ssize(from)}, device);
    weights = upload(dtype == DType::Float32 ? static_cast<const void*>(narrow.data()) : factors.data(),
                     dtype, sources->shape, device);
  }

  std::array<int64_t, kSpatialAxes> output;
  Value starts, sources, weights;
};

/// Forward and backward.
using Resamplings = std::shared_ptr<const std::array<Resampling, 2>>;

/// `key` says all that `matrix_along(axis, inputs)` depends on besides x.
template <class F>
Resamplings resamplings_for(const Tensor& x, Words key, const F& matrix_along) {
  constexpr size_t kMaxKnown = 256;
  static auto& known = *new std::unordered_map<Words, Resamplings, WordsHash>;
  key.insert(key.end(), x.shape().begin() + 2, x.shape().end());
  key.insert(key.end(), {int64_t(x.device().kind), x.device().index, int64_t(x.dtype()), int64_t(x.rank())});
  if (const auto found = known.find(key); found != known.end()) return found->second;

  std::array<SparseRows, kSpatialAxes> forward, backward;
  for (int axis = 0, unused = kSpatialAxes + 2 - x.rank(); axis < kSpatialAxes; ++axis) {
    const int64_t inputs = axis < unused ? 1 : x.shape()[axis - unused + 2];
    forward[axis] = axis < unused ? SparseRows{{{0, 1}}} : matrix_along(axis - unused, inputs);
    backward[axis] = transposed_matrix(forward[axis], inputs);
  }
  const Resamplings made = std::make_shared<Resamplings::element_type>(
      std::array{Resampling(forward, x.dtype(), x.device()), Resampling(backward, x.dtype(), x.device())});
  if (known.size() >= kMaxKnown) known.clear();
  return known[key] = made;
}

Tensor apply_resampling(const Tensor& x, const Resamplings& both, bool backward) {
  const Resampling& chosen = (*both)[backward];
  ResampleAttributes sizes{x.shape()[0], x.shape()[1]};
  std::ranges::copy((*both)[!backward].output, sizes.input);
  std::ranges::copy(chosen.output, sizes.output);
  Shape shape{sizes.batch};
  shape.append(chosen.output.end() - (x.rank() - 2), chosen.output.end());
  shape.push_back(sizes.channels);

  const Axes order = channels_last_order(x.rank());
  const Value pixels =
      record_routine(Routine::Resample, pack(sizes),
                     {fl::permute(x.value(), order), chosen.starts, chosen.sources, chosen.weights},
                     {{x.dtype(), shape}})[0];
  return track("interpolate", fl::permute(pixels, inverse_permutation(order)), {x}, {},
               [=](const Backward& b, size_t) { return apply_resampling(b.grad(), both, !backward); });
}

}  // namespace

Tensor resample(const Tensor& given, const ResampleOptions& options) {
  constexpr int64_t kMaxSize = 1 << 24;
  const size_t spatial = options.size.size();
  require(spatial >= 1 && spatial <= kSpatialAxes && given.rank() == spatial + 2 &&
              (options.spacing.empty() || options.spacing.size() == spatial),
          "interpolate: an input of shape ", given.shape(), " cannot take the size ", options.size);
  for (size_t axis = 0; axis < spatial; ++axis) {
    const auto [least, most] = std::minmax(options.size[axis], given.shape()[axis + 2]);
    require(least >= 1 && most <= kMaxSize, "interpolate: sizes must lie between 1 and 2^24, got ",
            options.size, " for shape ", given.shape());
    require(options.spacing.empty() || (options.spacing[axis] > 0 && options.spacing[axis] <= kMaxSize),
            "interpolate: a scale must be positive and finite");
  }
  const bool is_bytes = given.dtype() == DType::UInt8;
  const Tensor x = is_bytes ? to(given, DType::Float32) : widened(given);
  require_floating("interpolate", x);
  Words key{int64_t(options.filter), options.antialias, options.align_corners};
  key.insert(key.end(), options.size.begin(), options.size.end());
  for (double spacing : options.spacing) key.push_back(std::bit_cast<int64_t>(spacing));
  const auto matrix_along = [&](int axis, int64_t inputs) { return filter_matrix(axis, inputs, options); };
  const Tensor y = apply_resampling(x, resamplings_for(x, std::move(key), matrix_along), false);
  return to(is_bytes ? clamp(floor(y + 0.5), 0, 255) : y, given.dtype());
}

Tensor select_pixels(const Tensor& x, const std::vector<Shape>& sources) {
  require(!sources.empty() && sources.size() <= kSpatialAxes && x.rank() == sources.size() + 2,
          "select_pixels: an input of shape ", x.shape(), " does not have ", sources.size(), " spatial axes");
  require_floating("select_pixels", x);
  Words key;
  for (size_t axis = 0; axis < sources.size(); ++axis) {
    const auto is_inside = [&](int64_t source) { return source >= 0 && source < x.shape()[axis + 2]; };
    require(std::ranges::all_of(sources[axis], is_inside), "select_pixels: a source lies outside shape ",
            x.shape());
    key.insert(key.end(), sources[axis].begin(), sources[axis].end());
    key.push_back(-1);
  }
  const auto matrix_along = [&](int axis, int64_t) {
    SparseRows rows;
    for (int64_t source : sources[axis]) rows.push_back({{source, 1}});
    return rows;
  };
  return to(apply_resampling(widened(x), resamplings_for(widened(x), std::move(key), matrix_along), false),
            x.dtype());
}

}  // namespace fl::ops
