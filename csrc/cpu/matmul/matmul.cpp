// out[batch, m, n] = a[batch, m, k] b[batch, k, n]
//
// A task computes one block of `out` from start to finish, so threads never wait for one another. It packs
// each panel of `b` just before use, and reads `a` where it lies unless a copy pays. A long k is cut into
// parts that are summed afterwards, which keeps the error small and finds work for idle threads.
#include <optional>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/matmul/offsets.h"
#include "cpu/matmul/panel.h"
#include "cpu/matmul/streamed.h"
#include "cpu/matmul/thin.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kBlockRows = 256, kBlockColumns = 1024, kRowStep = 6;
/// How many passes may add to one element of a part.
constexpr int64_t kPassesPerPart = 128;

Matrix transposed(const Matrix& m) { return {m.slot, m.batch_stride, m.column_stride, m.row_stride}; }

template <class T>
class Matmul final : public Kernel {
 public:
  Matmul(const MatmulStep& step, int threads) : step_(step) {
    auto& [dtype, batch, m, n, k, a, b, out, epilogue, tf32] = step_;
    if (batch > 1 && b.batch_stride == 0 && a.column_stride == 1 && a.batch_stride == m * a.row_stride)
      m *= std::exchange(batch, 1);
    if (n == 1 && a.column_stride != 1 && epilogue.bias == kNoSlot) {
      std::swap(m, n);
      a = transposed(std::exchange(b, transposed(a)));
    }
    if (a.column_stride == 1 && b.row_stride == 1 && std::min(m, n) <= kThinRows && k >= 2 * kLanes<T>)
      method_ = Method::Dots;
    else if (b.column_stride == 1 && m <= kThinRows && n >= 4 * kLanes<T>)
      method_ = Method::Sweeps;
    else if (StreamedProduct<T>::suits(step_))
      method_ = Method::Streamed;
    packs_b_ = b.column_stride != 1 || (b.row_stride > kWidth && m > kRowStep);
    // Rows of `b` that are read in place are streams for the prefetchers, which can follow only so many.
    const int64_t pass_limit = method_ == Method::Dots       ? kPanelDepth * kLanes<T>
                               : method_ == Method::Sweeps   ? kSweepDepth
                               : !packs_b_ && n > 4 * kWidth ? 32
                                                             : kPanelDepth;
    threads_ = useful_threads(threads, batch * k * ceil_div(n, kLanes<T>) * (m + 4) / 2);
    choose_blocks(ceil_div(k, pass_limit * kPassesPerPart));
    pass_depth_ = even_block(part_depth_, pass_limit, kSweepDepth);
    // Long strides crowd a few cache sets, but a copy has to be used many times to pay.
    const int64_t a_stride = std::max(a.row_stride, a.column_stride) * sizeof(T);
    const bool crowded = a_stride % 2048 == 0;
    packs_a_ = method_ == Method::Panels && m > kRowStep && a_stride >= 512 &&
               (a.column_stride == 1 ? crowded && columns_ >= 256 : columns_ >= (crowded ? 4 : 16) * kWidth);
    a_pitch_ = round_up(pass_depth_, 2 * kLine) + kLine;

    a_rows_ = multiples(rows_, packs_a_ ? a_pitch_ : a.row_stride);
    a_depths_ = multiples(pass_depth_, packs_a_ ? 1 : a.column_stride);
    c_rows_ = multiples(rows_, n);
    scratch_ = kPanelDepth * kWidth + packs_a_ * a_pitch_ * rows_ + kThreadGap<T>;
    if (method_ == Method::Streamed)
      scratch_ += round_up(streamed_.emplace(step_, columns_).scratch(), kLine);
  }

  int64_t workspace_bytes() const override {
    return (threads_ * scratch_ + (parts_ > 1 ? parts_ * out_size() : 0)) * sizeof(T);
  }

  void run(const Frame& frame) const override {
    const MatmulStep& s = step_;
    T* const scratch = reinterpret_cast<T*>(frame.workspace);
    T* const partial = scratch + threads_ * scratch_;
    const T* bias = frame.at<T>(s.epilogue.bias);
    const int64_t down = ceil_div(s.m, rows_), across = ceil_div(s.n, columns_);
    parallel_for(threads_, parts_ * s.batch * down * across, [&](int64_t task, int thread) {
      const int64_t row = task % down * rows_, column = task / down % across * columns_;
      const int64_t matrix = task / down / across % s.batch, part = task / down / across / s.batch;
      const int64_t depth = part * part_depth_;
      const auto corner = [&](const Matrix& m, int64_t i, int64_t j) {
        return frame.at<T>(m.slot) + matrix * m.batch_stride + i * m.row_stride + j * m.column_stride;
      };
      T* out = parts_ > 1 ? partial + part * out_size() : frame.at<T>(s.out);
      const Block block{corner(s.a, row, depth),
                        corner(s.b, depth, column),
                        out + (matrix * s.m + row) * s.n + column,
                        std::min(rows_, s.m - row),
                        std::min(columns_, s.n - column),
                        std::min(part_depth_, s.k - depth),
                        bias && parts_ == 1 ? bias + column : nullptr,
                        s.epilogue.relu && parts_ == 1};
      if (method_ == Method::Panels) return multiply_by_panels(block, scratch + thread * scratch_);
      streamed_ ? streamed_->run(block, scratch + thread * scratch_) : multiply_thin(block);
    });
    if (parts_ > 1)
      sum_parts(threads_, partial, parts_, out_size(), frame.at<T>(s.out), bias, s.n, s.epilogue.relu);
  }

 private:
  static constexpr int64_t kWidth = kTileColumns<T>, kLine = kCacheLine / sizeof(T);

  enum class Method { Panels, Dots, Sweeps, Streamed };

  using Block = ProductBlock<T>;

  int64_t out_size() const { return step_.batch * step_.m * step_.n; }

  /// Picks the grid of tasks that a model of their cycles expects to finish first.
  void choose_blocks(int64_t least_parts) {
    const MatmulStep& s = step_;
    const int64_t least_down = ceil_div(s.m, kBlockRows), least_across = ceil_div(s.n, kBlockColumns);
    const int64_t spread = s.batch * least_down * least_across * least_parts < 8 * threads_ ? threads_ : 1;
    double best = __builtin_inf();
    for (int64_t parts = least_parts; parts <= least_parts * spread; parts *= 2) {
      for (int64_t down = least_down; down < least_down + spread; ++down) {
        for (int64_t across = least_across; across < least_across + ceil_div(spread, down - least_down + 1);
             ++across) {
          const int64_t rows = std::min(s.m, round_up(ceil_div(s.m, down), 2));
          const int64_t columns = std::min(s.n, round_up(ceil_div(s.n, across), kWidth));
          const int64_t depth = ceil_div(s.k, parts);
          const int64_t tasks = s.batch * ceil_div(s.m, rows) * ceil_div(s.n, columns) * parts;
          // Threads above one another lose lines of `out` to each other's prefetchers.
          const double task = depth * (rows * cycles_per_step<T>(columns) + 0.1 * rows + 0.4 * columns) +
                              (down > 1) * 0.2 * rows * columns + 100;
          const double merge = parts > 1 ? 4000 + 1.0 * parts * out_size() / threads_ : 0;
          const double cycles = ceil_div(tasks, threads_) * task + merge;

          if (cycles >= best) continue;
          best = cycles;
          rows_ = rows, columns_ = columns, part_depth_ = depth, parts_ = ceil_div(s.k, depth);
        }
      }
    }
  }

  void multiply_by_panels(const Block& block, T* scratch) const {
    const Matrix &a = step_.a, &b = step_.b;
    T *const packed_b = scratch, *const packed_a = scratch + kPanelDepth * kWidth;
    for (int64_t d = 0; d < block.depth; d += pass_depth_) {
      if (d > 0 && d / pass_depth_ % 4 == 0) check_interrupt();
      const int64_t depth = std::min(pass_depth_, block.depth - d);
      const T* left = block.a + d * a.column_stride;
      if (packs_a_) {
        pack(left, a.row_stride, a.column_stride, block.rows, depth, packed_a, a_pitch_);
        left = packed_a;
      }
      for (int64_t j = 0; j < block.columns; j += kWidth) {
        const int64_t columns = std::min(kWidth, block.columns - j);
        const T* right = block.b + d * b.row_stride + j * b.column_stride;
        if (packs_b_) pack(right, b.row_stride, b.column_stride, depth, columns, packed_b, kWidth);
        multiply<T>({.a = left,
                     .a_rows = a_rows_.data(),
                     .a_depths = a_depths_.data(),
                     .b = packs_b_ ? packed_b : right,
                     .b_step = packs_b_ ? kWidth : b.row_stride,
                     .c = block.c + j,
                     .c_rows = c_rows_.data(),
                     .rows = block.rows,
                     .depth = depth,
                     .columns = columns,
                     .bias = block.bias && d == 0 ? block.bias + j : nullptr,
                     .relu = block.relu && d + depth == block.depth,
                     .accumulate = d > 0});
      }
    }
  }

  void multiply_thin(const Block& block) const {
    const auto update = [&](const auto& function) {
      for (int64_t i = 0; i < block.rows; ++i)
        for (int64_t j = 0; j < block.columns; ++j) function(block.c[i * step_.n + j], j);
    };
    update([&](T& c, int64_t j) { c = block.bias ? block.bias[j] : 0; });
    for (int64_t d = 0; d < block.depth; d += pass_depth_) {
      const Matrix &a = step_.a, &b = step_.b;
      const int64_t depth = std::min(pass_depth_, block.depth - d);
      if (method_ == Method::Sweeps) {
        add_scaled_rows(block.a + d * a.column_stride, a, block.b + d * b.row_stride, b.row_stride,
                        block.rows, depth, block.columns, block.c, step_.n);
        continue;
      }
      DotOperand<T> few{block.a + d, block.rows, a.row_stride, step_.n};
      DotOperand<T> many{block.b + d, block.columns, b.column_stride, 1};
      if (few.count > many.count) std::swap(few, many);
      add_dot_products(few, many, depth, block.c);
    }
    if (block.relu) update([](T& c, int64_t) { c = at_least(T{0}, c); });
  }

  MatmulStep step_;
  int threads_;
  Method method_ = Method::Panels;
  bool packs_a_, packs_b_;
  int64_t rows_ = 0, columns_ = 0, part_depth_ = 0, parts_ = 0;
  int64_t pass_depth_, a_pitch_, scratch_;
  std::vector<int64_t> a_rows_, a_depths_, c_rows_;
  std::optional<StreamedProduct<T>> streamed_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const MatmulStep& step, int threads) {
  if (step.dtype == DType::Float64) return std::make_unique<Matmul<double>>(step, threads);
  return std::make_unique<Matmul<float>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
