// out[batch, m, n] = a[batch, m, k] b[batch, k, n]
//
// A task computes one block of `out` from start to finish, so threads never wait for one another. A long k is
// cut into parts that are summed afterwards, which keeps the error small and finds work for idle threads.
#include <optional>

#include "cpu/kept.h"
#include "cpu/kernels.h"
#include "cpu/matmul/grid.h"
#include "cpu/matmul/nonzeros.h"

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

/// A block without its addresses.
template <class T>
ProductBlock<T> layout(const MatmulStep& step, int64_t rows, int64_t columns, int64_t depth) {
  const Matrix &a = step.a, &b = step.b;
  return {{nullptr, a.row_stride, a.column_stride},
          {nullptr, b.row_stride, b.column_stride},
          nullptr,
          step.n,
          rows,
          columns,
          depth};
}

template <class T>
GridChooser<T> grids_for(const MatmulStep& step, int threads) {
  return {layout<T>(step, step.m, step.n, step.k), step.batch, threads, !is_long(step.epilogue)};
}

template <class T>
class Matmul final : public Kernel {
 public:
  Matmul(const MatmulStep& step, int threads, const ProductGrid& grid)
      : step_(step), threads_(threads), grid_(grid), parts_(ceil_div(step.k, grid.depth)) {
    ProductBlock<T> block = layout<T>(step, grid.rows, grid.columns, grid.depth);
    if (grid.transposed) block = block.transposed(nullptr, 0), sums_step_ = pitch_of<T>(grid.rows);
    if (grid.method == ProductMethod::Blocked) sums_offset_ = blocked_.emplace(block).scratch();
    if constexpr (std::is_same_v<T, float>)
      if (grid.method == ProductMethod::Sparse) sums_offset_ = sparse_.emplace(block).scratch();
    if (blocked_ || sparse_)
      scratch_ =
          round_up(sums_offset_ + round_up(grid.columns, kLanes<T>) * sums_step_, kCacheLine) + kThreadGap<T>;
  }

  int64_t workspace_bytes() const override {
    return (threads_ * scratch_ + (parts_ > 1 ? parts_ * out_size() : 0)) * sizeof(T);
  }

  void run(const Frame& frame) const override {
    const MatmulStep& s = step_;
    T* const scratch = reinterpret_cast<T*>(frame.workspace);
    T* const partial = scratch + threads_ * scratch_;
    const auto ending = Ending<T>::of(s.epilogue, frame);
    const Packing<const T> panels = kept_panels(frame);
    const int64_t down = ceil_div(s.m, grid_.rows), across = ceil_div(s.n, grid_.columns);
    const int64_t runs = ceil_div(s.batch, grid_.matrices);
    parallel_for(threads_, parts_ * runs * down * across, [&](int64_t task, int thread) {
      const int64_t row = task % down * grid_.rows, column = task / down % across * grid_.columns;
      const int64_t first = task / down / across % runs * grid_.matrices, part = task / down / across / runs;
      const int64_t depth = part * grid_.depth;
      ProductBlock<T> block =
          layout<T>(s, std::min(grid_.rows, s.m - row), std::min(grid_.columns, s.n - column),
                    std::min(grid_.depth, s.k - depth));
      const Ending<T> own_ending = parts_ == 1 ? ending.from(row * s.n + column, column) : Ending<T>{};
      Packing<const T> own_panels = panels;
      if (panels.data) own_panels.data = panels.at(depth, column);
      T* const out = parts_ > 1 ? partial + part * out_size() : frame.at<T>(s.out);
      block.a = factor(frame, s.a, first).from(row, depth);
      block.b = factor(frame, s.b, first).from(depth, column);
      block.c = out + (first * s.m + row) * s.n + column;
      compute(block, own_ending, std::min(grid_.matrices, s.batch - first), own_panels,
              scratch + thread * scratch_);
    });
    if (parts_ > 1)
      sum_parts(threads_, partial, parts_, out_size(), frame.at<T>(s.out), ending.bias, s.n, ending.relu);
  }

 private:
  int64_t out_size() const { return step_.batch * step_.m * step_.n; }

  static Factor<T> factor(const Frame& frame, const Matrix& m, int64_t matrix) {
    return {frame.at<T>(m.slot) + matrix * m.batch_stride, m.row_stride, m.column_stride};
  }

  /// A block of one matrix, and the same block of the next few.
  void compute(ProductBlock<T> block, const Ending<T>& ending, int64_t matrices, Packing<const T> panels,
               T* scratch) const {
    block.bias = ending.bias, block.relu = ending.relu;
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
      case ProductMethod::Blocked:
      case ProductMethod::Sparse:
        return for_each_matrix([&, sums = scratch + sums_offset_] {
          const ProductBlock<T> product = grid_.transposed ? block.transposed(sums, sums_step_) : block;
          if (blocked_) blocked_->run(product, panels, scratch);
          if constexpr (std::is_same_v<T, float>)
            if (sparse_) sparse_->run(product, grid_.transposed ? Ending<T>{} : ending, scratch);
          if (grid_.transposed) store_transposed(sums, sums_step_, block);
        });
    }
  }

  /// All of `b`, packed, if it stays the same and packing it again would take a noticeable share of the time.
  Packing<const T> kept_panels(const Frame& frame) const {
    constexpr int64_t kMostRows = 384, kTag = 'm';
    const MatmulStep& s = step_;
    if (!blocked_ || grid_.transposed || !blocked_->packs_b() || grid_.rows > kMostRows ||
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
  std::optional<SparseProduct> sparse_;
  int64_t sums_offset_ = 0, sums_step_ = 0;  ///< Of a transposed block.
  int64_t scratch_ = 0;                      ///< For each thread.
};

/// Looks at a sample of each factor, and skips its zeros if there are enough to repay that.
class ZeroSkippingMatmul final : public Kernel {
 public:
  ZeroSkippingMatmul(const MatmulStep& step, int threads, std::unique_ptr<Kernel> dense, double dense_cycles)
      : dense_(std::move(dense)), dense_cycles_(dense_cycles) {
    constexpr double kUsualDensity = 0.5, kLeastDensity = 0.1;
    for (const bool of_a : {true, false}) {
      const ProductGrid grid = grids_for<float>(step, threads).run_sparse(of_a, kUsualDensity);
      if (is_long(step.epilogue) && (grid.transposed || grid.depth < step.k)) continue;
      const double least = grids_for<float>(step, threads).run_sparse(of_a, kLeastDensity).cycles;
      const double slope = (grid.cycles - least) / (kUsualDensity - kLeastDensity);
      const Matrix m = of_a ? step.a : step.b;
      Sample sample{m.slot, of_a ? step.m : step.k, of_a ? step.k : step.n, m.row_stride};
      if (m.column_stride != 1) sample = {m.slot, sample.length, sample.runs, m.column_stride};
      if (least < kClearGain * dense_cycles && sample.length >= kLanes<float>)
        options_.push_back({{step, threads, grid}, sample, least - slope * kLeastDensity, slope});
    }
  }

  int64_t workspace_bytes() const override {
    int64_t bytes = dense_->workspace_bytes();
    for (const Option& option : options_) bytes = std::max(bytes, option.kernel.workspace_bytes());
    return bytes;
  }

  void run(const Frame& frame) const override {
    const Kernel* best = dense_.get();
    double fewest = kClearGain * dense_cycles_;
    for (const auto& [kernel, sample, fixed_cycles, slope] : options_) {
      const double density =
          sample_density(frame.at<float>(sample.slot), sample.runs, sample.length, sample.step);
      if (const double cycles = fixed_cycles + slope * density; cycles < fewest)
        best = &kernel, fewest = cycles;
    }
    best->run(frame);
  }

 private:
  static constexpr double kClearGain = 0.92;

  struct Sample {
    SlotId slot;
    int64_t runs, length, step;
  };

  struct Option {
    Matmul<float> kernel;
    Sample sample;
    double fixed_cycles, slope;  ///< The cycles are linear in the density.
  };

  std::unique_ptr<Kernel> dense_;
  double dense_cycles_;
  std::vector<Option> options_;
};

template <class T>
std::unique_ptr<Kernel> make(const MatmulStep& step, int threads, std::unique_ptr<Kernel> dense) {
  threads = useful_threads(threads, step.batch * step.k * ceil_div(step.n, kLanes<T>) * (step.m + 4) / 2);
  const ProductGrid grid = grids_for<T>(step, threads).run();
  if (!dense) dense = std::make_unique<Matmul<T>>(step, threads, grid);
  if (!std::is_same_v<T, float> || grid.method != ProductMethod::Blocked) return dense;
  return std::make_unique<ZeroSkippingMatmul>(step, threads, std::move(dense), grid.cycles);
}

}  // namespace

std::unique_ptr<Kernel> skipping_zeros(const MatmulStep& step, int threads, std::unique_ptr<Kernel> dense) {
  return (step.dtype == DType::Float64 ? make<double> : make<float>)(simplified(step), threads,
                                                                     std::move(dense));
}

std::unique_ptr<Kernel> make_kernel(const MatmulStep& step, int threads) {
  return skipping_zeros(step, threads, nullptr);
}

}  // namespace fl::cpu::FUSELET_ISA
