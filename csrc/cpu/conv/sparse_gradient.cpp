// The weight gradient where most of y is zero, as it is behind a max pool:
//
//   sums[k, tap, c] = sum over the pixels p with y[p, k] != 0 of y[p, k] * x[position(p, tap), c]
//
// Each channel of y lists its pixels within a box. Vectors run along the channels of x or, if those are few,
// along whole rows of a window.
#include "cpu/conv/windows.h"
#include "cpu/matmul/listed_product.h"
#include "cpu/matmul/nonzeros.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kFloatLanes = kLanes<float>, kLine = kCacheLine / sizeof(float), kMostChannels = 64;

class SparseGradient final : public WeightGradient<float> {
 public:
  SparseGradient(const Correlation& problem, double density, int threads)
      : x_(problem.source),
        y_(problem.target),
        inputs_(x_.channels > kMostChannels ? even_block(x_.channels, kMostChannels, kLine) : x_.channels),
        outputs_(even_block(y_.channels, kMostChannels, kFloatLanes)),
        boxes_(problem.counts, EntryLists::kMostDepth),
        windows_(x_, problem.phases[0], boxes_.largest(), pitch(), true) {
    const Point taps = problem.phases[0].all(&PhaseAxis::taps);
    const bool by_rows = windows_.tap_strides[kWidth] == x_.channels;
    run_ = by_rows ? taps[kWidth] * inputs_ : inputs_;
    run_step_ = by_rows ? run_ : x_.channels;
    const std::vector<int64_t> runs =
        list_offsets({1, taps[1], taps[kHeight], by_rows ? 1 : taps[kWidth]}, windows_.tap_strides);
    runs_ = std::ssize(runs);
    // One line of each pixel serves all the taps before the next is touched, so a pass stays in L1.
    for (int64_t line = 0; line < run_; line += kLine)
      for (int64_t i = 0; i < runs_; ++i)
        for (int64_t j = line; j < std::min(line + kLine, run_); j += kFloatLanes)
          vectors_.push_back({runs[i] + j, i * padded_run() + j, kFloatLanes});
    sums_rows_ = list_offsets({1, 1, 1, outputs_}, {0, 0, 0, runs_ * padded_run()});

    const int64_t pixels = volume(boxes_.largest());
    table_ = table_size<float>(pixels);
    pieces = ceil_div(x_.channels, inputs_) * ceil_div(y_.channels, outputs_);
    scratch = table_ + windows_.copy_size + EntryLists::size(outputs_, pixels);
    sums_size = outputs_ * runs_ * padded_run();
    efficient_images = ceil_div(pixels / 2 * y_.size[0], volume(y_.size));
    // A vector that straddles two lines takes two loads.
    const double loads = 1 + (pitch() % kFloatLanes != 0) * 0.8 * kVectorBytes / kCacheLine;
    const int64_t tasks = pieces * units(y_.size[0]);
    cycles = with_idling(
        tasks * (200 + 2 * windows_.copy_cycles + EntryLists::cycles_to_list(outputs_, pixels, true) +
                 ListedProduct::cycles(loads * density * outputs_ * pixels, outputs_, std::ssize(vectors_))),
        tasks, threads);
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }

  void accumulate(const Operands<float>& operands, int64_t index, int64_t unit, bool first, float* sums,
                  float* scratch) const override {
    const auto [inputs, outputs] = piece(index);
    auto* const pixel_offsets = reinterpret_cast<int64_t*>(scratch);
    float *const copy = scratch + table_, *const lists = copy + windows_.copy_size;
    const Box box = boxes_.at(operands.images, unit);
    if (first) std::fill_n(sums, sums_size, 0.f);
    std::fill_n(copy, windows_.copy_size, 0.f);  // Or old contents of its gaps could pass for NaN.
    windows_.gather(operands.source + inputs.begin, box, inputs.size(), copy);
    list_offsets(box.size, windows_.pixel_strides, pixel_offsets);
    const EntryLists y({operands.target + dot(box.first, y_.strides) + outputs.begin, 1, y_.channels},
                       outputs.size(), volume(box.size), all_finite(copy, windows_.copy_size), lists);
    ListedProduct{y, copy, pixel_offsets, sums, sums_rows_.data(), vectors_}.run();
  }

  void emit(int64_t index, float* sums, float* weights) const override {
    const auto [inputs, outputs] = piece(index);
    const int64_t length = run_ - (inputs_ - inputs.size());
    for (int64_t k = outputs.begin; k < outputs.end; ++k)
      for (int64_t i = 0; i < runs_; ++i, sums += padded_run())
        std::copy_n(sums, length, weights + k * y_.weight_stride + i * run_step_ + inputs.begin);
  }

 private:
  /// Its channels of x and of y.
  std::pair<Range, Range> piece(int64_t index) const {
    const int64_t down = ceil_div(x_.channels, inputs_);
    return {block_of(x_.channels, inputs_, index % down), block_of(y_.channels, outputs_, index / down)};
  }

  int64_t pitch() const { return inputs_ > kLine ? pitch_of<float>(inputs_) : inputs_; }
  int64_t padded_run() const { return round_up(run_, kFloatLanes); }

  Images x_, y_;
  int64_t inputs_, outputs_;  ///< The channels of a piece.
  Boxes boxes_;
  Windows<float> windows_;
  /// A window is so many runs of this length, which start `run_step_` apart in the filter.
  int64_t runs_, run_, run_step_;
  std::vector<VectorPlace> vectors_;
  std::vector<int64_t> sums_rows_;
  int64_t table_;
};

}  // namespace

std::unique_ptr<WeightGradient<float>> make_sparse_gradient(const Correlation& forward, double density,
                                                            int threads) {
  if (forward.groups > 1 || density == 1) return nullptr;
  return std::make_unique<SparseGradient>(forward, density, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
