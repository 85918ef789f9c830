// out[batch, m, n] = a[batch, m, k] b[batch, k, n]
//
// A task computes one block of `out` from start to finish, so threads never wait for one another. A long k is
// cut into parts that are summed afterwards, which keeps the error small and finds work for idle threads.
#include <optional>

#include "cpu/kept.h"
#include "cpu/kernels.h"
#include "cpu/matmul/grid.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

Matrix transposed(const Matrix& m) { return {m.slot, m.batch_stride, m.column_stride, m.row_stride}; }

/// The same product, in the form that has the longest runs.
MatmulStep simplified(MatmulStep step) {
  auto& [dtype, batch, m, n, k, a, b, out, epilogue, tf32] = step;
  if (batch > 1 && b.batch_stride == 0 && a.column_stride == 1 && a.batch_stride == m * a.row_stride)
    m *= std::exchange(batch, 1);
  if (n == 1 && a.row_stride == 1 && epilogue.bias == kNoSlot) {
    std::swap(m, n);
    a = transposed(std::exchange(b, transposed(a)));
  }
  return step;
}

/// Finishes a block, given its transpose.
template <class T>
void store_transposed(const T* sums, int64_t sums_step, const ProductBlock<T>& block) {
  constexpr int lanes = kLanes<T>;
  const Vec<T> floor = splat(floor_of<T>(block.relu));
  for (int64_t row = 0; row < block.rows; row += lanes) {
    for (int64_t column = 0; column < block.columns; column += lanes) {
      Vec<T> square[lanes];
      unrolled<lanes>([&](int j)
                          FUSELET_INLINED { square[j] = load(sums + (column + j) * sums_step + row); });
      transpose<T>(square);
      const Vec<T> bias = block.bias ? load(block.bias + column) : -Vec<T>{};
      const int count = std::min<int64_t>(lanes, block.columns - column);
      for (int i = 0; i < std::min<int64_t>(lanes, block.rows - row); ++i)
        store_lanes(block.c + (row + i) * block.c_step + column, at_least(floor, square[i] + bias), count);
    }
  }
}

template <class T>
class Matmul final : public Kernel {
 public:
  Matmul(const MatmulStep& step, int threads)
      : step_(simplified(step)),
        threads_(useful_threads(threads,
                                step_.batch * step_.k * ceil_div(step_.n, kLanes<T>) * (step_.m + 4) / 2)),
        grid_(GridChooser<T>(layout(step_.m, step_.n, step_.k), step_.batch, threads_).run()),
        parts_(ceil_div(step_.k, grid_.depth)) {
    const ProductBlock<T> block = layout(grid_.rows, grid_.columns, grid_.depth);
    if (grid_.method == ProductMethod::Blocked) blocked_.emplace(block);
    if (grid_.method == ProductMethod::Transposed) {
      blocked_.emplace(block.transposed(nullptr, 0));
      sums_step_ = round_up(grid_.rows, kLanes<T>);
    }
    if (blocked_)
      scratch_ = round_up(blocked_->scratch() + round_up(grid_.columns, kLanes<T>) * sums_step_, kCacheLine) +
                 kThreadGap<T>;
  }

  int64_t workspace_bytes() const override {
    return (threads_ * scratch_ + (parts_ > 1 ? parts_ * out_size() : 0)) * sizeof(T);
  }

  void run(const Frame& frame) const override {
    const MatmulStep& s = step_;
    T* const scratch = reinterpret_cast<T*>(frame.workspace);
    T* const partial = scratch + threads_ * scratch_;
    const T* bias = frame.at<T>(s.epilogue.bias);
    const Packing<const T> panels = kept_panels(frame);
    const int64_t down = ceil_div(s.m, grid_.rows), across = ceil_div(s.n, grid_.columns);
    const int64_t runs = ceil_div(s.batch, grid_.matrices);
    parallel_for(threads_, parts_ * runs * down * across, [&](int64_t task, int thread) {
      const int64_t row = task % down * grid_.rows, column = task / down % across * grid_.columns;
      const int64_t first = task / down / across % runs * grid_.matrices, part = task / down / across / runs;
      const int64_t depth = part * grid_.depth;
      ProductBlock<T> block = layout(std::min(grid_.rows, s.m - row), std::min(grid_.columns, s.n - column),
                                     std::min(grid_.depth, s.k - depth));
      if (parts_ == 1) block.bias = bias ? bias + column : nullptr, block.relu = s.epilogue.relu;
      Packing<const T> own_panels = panels;
      if (panels.data) own_panels.data = panels.at(depth, column);
      T* const out = parts_ > 1 ? partial + part * out_size() : frame.at<T>(s.out);
      block.a = factor(frame, s.a, first).from(row, depth);
      block.b = factor(frame, s.b, first).from(depth, column);
      block.c = out + (first * s.m + row) * s.n + column;
      compute(block, std::min(grid_.matrices, s.batch - first), own_panels, scratch + thread * scratch_);
    });
    if (parts_ > 1)
      sum_parts(threads_, partial, parts_, out_size(), frame.at<T>(s.out), bias, s.n, s.epilogue.relu);
  }

 private:
  int64_t out_size() const { return step_.batch * step_.m * step_.n; }

  /// A block without its addresses.
  ProductBlock<T> layout(int64_t rows, int64_t columns, int64_t depth) const {
    const Matrix &a = step_.a, &b = step_.b;
    return {{nullptr, a.row_stride, a.column_stride},
            {nullptr, b.row_stride, b.column_stride},
            nullptr,
            step_.n,
            rows,
            columns,
            depth};
  }

  static Factor<T> factor(const Frame& frame, const Matrix& m, int64_t matrix) {
    return {frame.at<T>(m.slot) + matrix * m.batch_stride, m.row_stride, m.column_stride};
  }

  /// A block of one matrix, and the same block of the next few.
  void compute(ProductBlock<T> block, int64_t matrices, Packing<const T> panels, T* scratch) const {
    const auto for_each_matrix = [&](const auto& body) {
      for (; matrices > 0; --matrices) {
        body();
        block.a.data += step_.a.batch_stride, block.b.data += step_.b.batch_stride,
            block.c += step_.m * step_.n;
      }
    };
    switch (grid_.method) {
      case ProductMethod::Dots: return for_each_matrix([&] { DotProducts<T>::run(block); });
      case ProductMethod::Rows: return for_each_matrix([&] { ScaledRows<T>::run(block); });
      case ProductMethod::Scalars: return for_each_matrix([&] { ScalarProduct<T>::run(block); });
      case ProductMethod::Blocked: return for_each_matrix([&] { blocked_->run(block, panels, scratch); });
      case ProductMethod::Transposed:
        return for_each_matrix([&, sums = scratch + blocked_->scratch()] {
          blocked_->run(block.transposed(sums, sums_step_), {}, scratch);
          store_transposed(sums, sums_step_, block);
        });
    }
  }

  /// All of `b`, packed, if it stays the same and packing it again would take a noticeable share of the time.
  Packing<const T> kept_panels(const Frame& frame) const {
    constexpr int64_t kMostRows = 384, kTag = 'm';
    const MatmulStep& s = step_;
    if (grid_.method != ProductMethod::Blocked || !blocked_->packs_b() || grid_.rows > kMostRows ||
        (s.batch > 1 && s.b.batch_stride != 0))
      return {};
    const int64_t panels = ceil_div(s.n, kTileColumns<T>);
    Packing<const T> packing = blocked_->template whole_packing<const T>(nullptr, s.k);
    const Shape form{kTag, s.k, s.n, s.b.row_stride, s.b.column_stride};
    packing.data = kept_weights<T>(frame, s.b.slot, form, panels * packing.panel_step, [&](T* to) {
      parallel_for(threads_, panels, [&](int64_t panel, int) {
        const int64_t column = panel * kTileColumns<T>;
        Delivery<T>{factor(frame, s.b, 0).from(0, column), s.k,
                    std::min<int64_t>(kTileColumns<T>, s.n - column),
                    blocked_->whole_packing(to + panel * packing.panel_step, s.k)}
            .pack();
      });
    });
    return packing;
  }

  const MatmulStep step_;
  const int threads_;
  const ProductGrid grid_;
  const int64_t parts_;
  std::optional<BlockedProduct<T>> blocked_;
  int64_t sums_step_ = 0;  ///< Between the rows of a transposed block.
  int64_t scratch_ = 0;    ///< For each thread.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const MatmulStep& step, int threads) {
  if (step.dtype == DType::Float64) return std::make_unique<Matmul<double>>(step, threads);
  return std::make_unique<Matmul<float>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
