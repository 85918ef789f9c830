// Layer norm of rows, by the formulas in `ops/layer_norm.cpp`. A block of rows is read once for its sums, and
// again from the cache for its results, while the next block is prefetched. A row's last vector overlaps the
// one before.
#include "graph/routines/layer_norm.h"

#include "cpu/map/routines/folds.h"
#include "cpu/steps/routines.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int n = kLanes<float>;
static_assert(n <= LayerNormAttributes::kLeastColumns);

constexpr int64_t kBlockElements = 1024, kTaskElements = 32 << 10;

class RowKernel : public Kernel {
 protected:
  RowKernel(const RoutineStep& step, int arrays, int threads)
      : step_(step),
        rows_(step.attributes_as<LayerNormAttributes>().rows),
        columns_(step.attributes_as<LayerNormAttributes>().columns),
        block_rows_(std::clamp<int64_t>(kBlockElements / columns_, 1, kRunLength)),
        threads_(std::min<int64_t>(useful_threads(threads, rows_ * columns_ / 2), rows_)),
        streams_(pays_to_stream(arrays * rows_ * columns_ * sizeof(float), threads_)) {}

  /// Calls `body(out)` to make some rows of the first result.
  template <class Body>
  FUSELET_INLINE void write_rows(const Frame& frame, int64_t first, int64_t rows, const Body& body) const {
    alignas(kCacheLine) float buffer[LayerNormAttributes::kMostColumns];
    float* const out = frame.at<float>(step_.results[0]) + first * columns_;
    body(streams_ ? buffer : out);
    if (streams_)
      stream(reinterpret_cast<std::byte*>(out), reinterpret_cast<std::byte*>(buffer),
             rows * columns_ * sizeof(float));
  }

  /// Calls `body(column, place)` on each vector of a row. Places are columns that never overlap.
  template <class Body>
  FUSELET_INLINE static void for_each_vector(int64_t columns, const Body& body) {
    int64_t place = 0;
    for (; place + n < columns; place += n) body(place, place);
    body(columns - n, place);
  }

  const RoutineStep& step_;
  const int64_t rows_, columns_, block_rows_;
  const int threads_;
  const bool streams_;
};

class Forward final : public RowKernel {
 public:
  Forward(const RoutineStep& step, int threads) : RowKernel(step, 2, threads) {}

  void run(const Frame& frame) const override {
    const int64_t tasks = std::min(rows_, round_up(ceil_div(rows_ * columns_, kTaskElements), threads_));
    parallel_for(threads_, tasks, [&](int64_t task, int) {
      const Range rows = share(rows_, tasks, task);
      for (int64_t first = rows.begin; first < rows.end; first += block_rows_)
        run_block(frame, first, std::min(block_rows_, rows.end - first));
      if (streams_) end_streams();
    });
  }

 private:
  /// Of a row, which is summed in float32.
  static constexpr int64_t kPiece = 32 * kLanes<float>;

  void run_block(const Frame& frame, int64_t first, int64_t rows) const {
    const int64_t columns = columns_, ahead = rows * columns;
    const float *x = frame.at<float>(step_.inputs[0]) + first * columns,
                *weight = frame.at<float>(step_.inputs[1]), *bias = frame.at<float>(step_.inputs[2]);
    const float eps = frame.arguments[step_.first_argument].real;
    const double share = 1.0 / columns;

    // Short rows overlap their latencies better in short loops.
    float means[kRunLength], scales[kRunLength];
    double sums[kRunLength], squares[kRunLength];
    for (int64_t row = 0; row < rows; ++row) means[row] = centre_of(x + row * columns, columns);
    for (int64_t i = 0; i < columns; i += kPiece) {
      for (int64_t row = 0; row < rows; ++row) {
        const auto [sum, square] =
            sums_about(means[row], x + row * columns + i, std::min(kPiece, columns - i));
        sums[row] = (i > 0 ? sums[row] : 0) + sum, squares[row] = (i > 0 ? squares[row] : 0) + square;
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      const double offset = sums[row] * share;
      means[row] += offset;
      scales[row] = formulas::rsqrt(formulas::relu(float(squares[row] * share - offset * offset)) + eps);
    }
    write_rows(frame, first, rows, [&](float* y) {
      for (int64_t row = 0; row < rows; ++row, x += columns, y += columns) {
        const float mean = means[row], r = scales[row];
        for_each_vector(columns, [=](int64_t i, int64_t) {
          __builtin_prefetch(x + ahead + i);
          store(y + i, (load(x + i) - mean) * r * load(weight + i) + load(bias + i));
        });
      }
    });
    if (float* out = frame.at<float>(step_.results[1])) std::copy_n(means, rows, out + first);
    if (float* out = frame.at<float>(step_.results[2])) std::copy_n(scales, rows, out + first);
  }
};

/// Each thread adds the terms of the parameters' gradients to partial sums, and a few dozen rows' worth of
/// those to its totals. Both hold a vector for the weight and then one for the bias, at twice each place.
class Backward final : public RowKernel {
 public:
  Backward(const RoutineStep& step, int threads)
      : RowKernel(step, 3, threads), sums_(2 * round_up(columns_, n)) {}

  int64_t workspace_bytes() const override { return threads_ * part_bytes(); }

  void run(const Frame& frame) const override {
    parallel(threads_, [&](int part) { run_part(frame, part); });
    const int mergers = useful_threads(threads_, threads_ * sums_);
    parallel(mergers, [&](int part) { write_totals(frame, share(sums_ / (2 * n), mergers, part)); });
  }

 private:
  int64_t part_bytes() const { return round_up(sums_ * (sizeof(double) + sizeof(float)), 4096) + 4096; }
  double* totals_of(const Frame& frame, int part) const {
    return reinterpret_cast<double*>(frame.workspace + part * part_bytes());
  }

  void run_part(const Frame& frame, int part) const {
    double* const totals = totals_of(frame, part);
    float* const partial = reinterpret_cast<float*>(totals + sums_);
    std::fill_n(totals, sums_, 0);
    const Range rows = share(rows_, threads_, part);
    const int64_t run = round_up(2 * kRunLength, block_rows_);
    for (int64_t first = rows.begin; first < rows.end; check_interrupt()) {
      std::fill_n(partial, sums_, 0);
      for (const int64_t end = std::min(first + run, rows.end); first < end; first += block_rows_)
        run_block(frame, first, std::min(block_rows_, end - first), partial);
      for (int64_t i = 0; i < sums_; ++i) totals[i] += partial[i];
      if (streams_) end_streams();
    }
  }

  /// Of h and of h * d.
  std::array<float, 2> row_sums(const float* x, const float* dy, const float* weight, float mean) const {
    Floats sums[2]{}, products[2]{};
    const auto add = [&](int k, int64_t i, const auto& masked) {
      const Floats h = masked(load(dy + i) * load(weight + i));
      sums[k] += h, products[k] += h * (load(x + i) - mean);
    };
    int64_t i = 0;
    for (; i + 2 * n < columns_; i += 2 * n) add(0, i, std::identity()), add(1, i + n, std::identity());
    if (i + n < columns_) add(0, i, std::identity()), i += n;
    const auto fresh = lane_indices<int32_t>() >= int32_t(i + n - columns_);
    add(1, columns_ - n, [&](Floats h) { return fresh ? h : Floats{}; });
    return {sum_lanes(sums[0] + sums[1]), sum_lanes(products[0] + products[1])};
  }

  void run_block(const Frame& frame, int64_t first, int64_t rows, float* partial) const {
    const int64_t columns = columns_, ahead = rows * columns;
    const float *x = frame.at<float>(step_.inputs[0]) + first * columns,
                *weight = frame.at<float>(step_.inputs[1]), *means = frame.at<float>(step_.inputs[2]) + first,
                *scales = frame.at<float>(step_.inputs[3]) + first,
                *dy = frame.at<float>(step_.inputs[4]) + first * columns;

    std::array<float, 2> sums[kRunLength];
    for (int64_t row = 0; row < rows; ++row)
      sums[row] = row_sums(x + row * columns, dy + row * columns, weight, means[row]);
    const float share = -1.f / columns;
    write_rows(frame, first, rows, [&](float* dx) {
      for (int64_t row = 0; row < rows; ++row, x += columns, dy += columns, dx += columns) {
        const float mean = means[row], r = scales[row];
        const float level = sums[row][0] * share, slope = sums[row][1] * share * r;
        for_each_vector(columns, [=](int64_t i, int64_t place) {
          __builtin_prefetch(x + ahead + i);
          __builtin_prefetch(dy + ahead + i);
          const Floats g = load(dy + i), standard = (load(x + i) - mean) * r, w = load(weight + i);
          float* const sum = partial + 2 * place;
          store(sum, load(sum) + g * standard);
          store(sum + n, load(sum + n) + g);
          store(dx + i, (g * w + (standard * slope + level)) * r);
        });
      }
    });
  }

  void write_totals(const Frame& frame, Range vectors) const {
    double* const totals = totals_of(frame, 0);
    for (int part = 1; part < threads_; ++part) {
      const double* const others = totals_of(frame, part);
      for (int64_t i = vectors.begin * 2 * n; i < vectors.end * 2 * n; ++i) totals[i] += others[i];
    }
    for (int parameter = 0; parameter < 2; ++parameter) {
      float* const out = frame.at<float>(step_.results[1 + parameter]);
      for (int64_t place = vectors.begin * n; out && place < vectors.end * n; place += n) {
        const int64_t count = std::min<int64_t>(n, columns_ - place);
        std::copy_n(totals + 2 * place + (parameter + 1) * n - count, count, out + place);
      }
    }
  }

  const int64_t sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::LayerNorm>, const RoutineStep& step, int threads) {
  if (step.attributes_as<LayerNormAttributes>().backward) return std::make_unique<Backward>(step, threads);
  return std::make_unique<Forward>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
