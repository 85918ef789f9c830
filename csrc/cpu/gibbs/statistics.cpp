// The gradient for a pair of layers. `StatisticsStep` has the formulas.
//
// With Y[r] = w[r] (y[r] - n), the weights' gradient is x^T Y - m sum_r Y[r]. The second term is one more row
// of each factor, so x stays as sparse as it came. The biases' gradients need no pass over the first:
//
//   dx = sum_r (w[r] - p[r]) x[r] + m sum_r p[r]      where p[r] = Y[r] . n
//   dy = sum_r (1 - q[r]) Y[r]                        where q[r] = (x[r] - m) . m
//
// All of it is a sum over rows, so many rows are taken in rounds.
#include "cpu/gibbs/chain.h"
#include "cpu/gibbs/sparse.h"
#include "cpu/matmul/panel.h"
#include "cpu/steps/routines.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kRoundRows = 1023;

/// The sum of (a[i] - b[i]) c[i], where `b` may be null for zeros.
template <class T>
T shifted_dot(const T* a, const T* b, const T* c, int64_t size) {
  Vec<T> sum{};
  const auto term = [&](int64_t i) { return (b ? load(a + i) - load(b + i) : load(a + i)) * load(c + i); };
  int64_t i = 0;
  for (; i + kLanes<T> <= size; i += kLanes<T>) sum += term(i);
  if (i < size) sum += lane_indices<T>() < T(size - i) ? term(i) : 0;
  return sum_lanes(sum);
}

template <class T>
class Statistics final : public Kernel {
 public:
  Statistics(const StatisticsStep& step, int threads)
      : step_(step),
        rows_(step.rows[0] + step.rows[1]),
        most_depth_(std::min(rows_, kRoundRows) + 1),
        threads_(
            useful_threads(threads, step.x_size * ceil_div(step.y_size, kLanes<T>) * (most_depth_ / 8 + 2))),
        block_(
            even_block(step.x_size, std::min<int64_t>(96, ceil_div(step.x_size, 4 * threads_)), kLanes<T>)) {
    Carver shared, own;
    round_in(shared, 0, nullptr);
    own.take<T>(block_ * pitch_of<T>(most_depth_ + kLanes<T>));
    LeftFactor<T>(own, block_, most_depth_, SparseUse::Lists);
    shared_bytes_ = shared.bytes();
    thread_bytes_ = own.bytes() + kThreadGapBytes;
  }

  int64_t workspace_bytes() const override { return shared_bytes_ + threads_ * thread_bytes_; }

  void run(const Frame& frame) const override {
    for (int64_t first = 0; first < rows_; first += kRoundRows) {
      Carver carver(frame.workspace);
      const Round round = round_in(carver, first, &frame);
      const SparseUse use = use_for(round);
      weigh_rows(round);
      parallel_for(useful_threads(threads_, round.right.packed_size() / 2), round.right.panels(),
                   [&](int64_t panel, int) { center_panel(round, panel); });
      parallel_for(threads_, ceil_div(step_.x_size, block_), [&](int64_t block, int thread) {
        multiply_block(round, use, block * block_, frame.workspace + shared_bytes_ + thread * thread_bytes_);
      });
    }
  }

 private:
  struct Round {
    const Frame* frame;
    Range rows;
    RightFactor<T> right;            ///< Y, and its extra row if there are offsets.
    T *weights, *x_gains, *y_gains;  ///< What each row is multiplied by, for Y, dx and dy.

    T* at(SlotId slot) const { return frame->at<T>(slot); }
  };

  /// Sparse data has a few units that are often on, but too few to repay tables. Some rows tell which it is.
  SparseUse use_for(const Round& round) const {
    constexpr int64_t kLeastSize = 64, kLooks = 4;
    if (std::min(step_.x_size, rows_) < kLeastSize || is_centered()) return SparseUse::Lists;
    int64_t on = 0;
    for (int64_t look = 0; look < kLooks; ++look) {
      const T* x = row_of(round, step_.x, look * round.rows.size() / kLooks, step_.x_size);
      for (int64_t i = 0; i < step_.x_size; ++i) on += x[i] != 0;
    }
    return 3 * on > kLooks * step_.x_size ? SparseUse::Tables : SparseUse::Lists;
  }
  bool is_centered() const { return step_.x_offsets != kNoSlot; }

  Round round_in(Carver& carver, int64_t first, const Frame* frame) const {
    const Range rows{first, std::min(first + kRoundRows, rows_)};
    Round round{frame, rows, {nullptr, rows.size() + is_centered(), step_.y_size, 0, 1}};
    round.right.packed = carver.take<T>(round.right.packed_size());
    for (T** gains : {&round.weights, &round.x_gains, &round.y_gains}) *gains = carver.take<T>(most_depth_);
    return round;
  }

  /// The rows of the model follow those of the data.
  const T* row_of(const Round& round, const SlotId* slots, int64_t row, int64_t size) const {
    const bool phase = round.rows.begin + row >= step_.rows[0];
    const T* rows = round.at(slots[phase]);
    return rows ? rows + (round.rows.begin + row - phase * step_.rows[0]) * size : nullptr;
  }

  void weigh_rows(const Round& round) const {
    const int64_t rows = round.rows.size();
    const T *m = round.at(step_.x_offsets), *n = round.at(step_.y_offsets);
    const int parts = useful_threads(threads_, is_centered() * rows * (step_.x_size + step_.y_size) / 4);
    parallel(parts, [&](int part) {
      const Range some = share(rows, parts, part);
      for (int64_t r = some.begin; r < some.end; ++r) {
        const bool phase = round.rows.begin + r >= step_.rows[0];
        const T* given = row_of(round, step_.shares, r, 1);
        const T weight = (phase ? 1 : -1) * (given ? *given : T(1) / step_.rows[phase]);
        round.weights[r] = weight;
        round.x_gains[r] =
            n ? -weight * shifted_dot(row_of(round, step_.y, r, step_.y_size), n, n, step_.y_size) : 0;
        round.y_gains[r] =
            m ? 1 - shifted_dot(row_of(round, step_.x, r, step_.x_size), m, m, step_.x_size) : 1;
      }
    });
    round.x_gains[rows] = 0;
    for (int64_t r = 0; r < rows; ++r) {
      round.x_gains[rows] -= round.x_gains[r];
      if (step_.x_moments) round.x_gains[r] += round.weights[r];
    }
  }

  void center_panel(const Round& round, int64_t panel) const {
    constexpr int64_t width = kSparseColumns<T>;
    const int64_t first = panel * width, columns = std::min(width, step_.y_size - first),
                  rows = round.rows.size();
    const T* n = round.at(step_.y_offsets);
    alignas(kVectorBytes) T minus_sum[width]{}, dy[width]{};
    for (int64_t r = 0; r < rows; ++r) {
      const T* y = row_of(round, step_.y, r, step_.y_size) + first;
      T* to = round.right.packed_row(panel, r);
      const T weight = round.weights[r], gain = round.y_gains[r];
      for (int64_t j = 0; j < columns; j += kLanes<T>) {
        const Vec<T> centered = weight * (n ? load(y + j) - load(n + first + j) : load(y + j));
        store(to + j, centered);
        store(minus_sum + j, load(minus_sum + j) - centered);
        store(dy + j, load(dy + j) + gain * centered);
      }
    }
    if (n) std::copy_n(minus_sum, width, round.right.packed_row(panel, rows));
    if (T* out = round.at(step_.dy))
      for (int64_t j = 0; j < columns; ++j) out[first + j] = dy[j] + (round.rows.begin ? out[first + j] : 0);
  }

  /// The gradients of a few units of x.
  void multiply_block(const Round& round, SparseUse use, int64_t first, std::byte* scratch) const {
    const int64_t units = std::min(block_, step_.x_size - first), rows = round.rows.size();
    const int64_t depth = round.right.rows, pitch = pitch_of<T>(depth + kLanes<T>);
    const bool accumulate = round.rows.begin > 0;
    Carver carver(scratch);
    T* columns = carver.take<T>(block_ * pitch);
    const LeftFactor<T> left(carver, block_, depth, use);

    const int64_t data_rows = std::clamp<int64_t>(step_.rows[0] - round.rows.begin, 0, rows);
    for (const Range phase : {Range{0, data_rows}, Range{data_rows, rows}})
      if (phase.size() > 0)
        pack(row_of(round, step_.x, phase.begin, step_.x_size) + first, 1, step_.x_size, units, phase.size(),
             columns + phase.begin, pitch);
    T* dx = round.at(step_.dx);
    for (int64_t i = 0; i < units; ++i) {
      T* column = columns + i * pitch;
      if (is_centered()) column[rows] = round.at(step_.x_offsets)[first + i];
      clear_padding(column, depth);
      left.set(i, column);
      if (dx)
        dx[first + i] =
            shifted_dot<T>(column, nullptr, round.x_gains, depth) + (accumulate ? dx[first + i] : 0);
    }
    for (int64_t panel = 0; panel < round.right.panels(); ++panel)
      left.multiply({0, units}, {0, left.tiles()}, round.right, panel,
                    round.at(step_.dw) + first * step_.y_size, step_.y_size, accumulate);
  }

  StatisticsStep step_;
  int64_t rows_, most_depth_;
  int threads_;
  int64_t block_, shared_bytes_, thread_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Statistics>, const RoutineStep& step, int threads) {
  if (step.dtype == DType::Float64)
    return std::make_unique<Statistics<double>>(StatisticsStep(step), threads);
  return std::make_unique<Statistics<float>>(StatisticsStep(step), threads);
}

}  // namespace fl::cpu::FUSELET_ISA
