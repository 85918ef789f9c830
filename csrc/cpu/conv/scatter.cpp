// The input gradient in its own direction: each pixel of y is multiplied by the filter and added to its
// window,
//
//   x[position(p, row of taps) + j] += sum over k of y[p, k] * w[k, row of taps, j]
//
// Vectors run along j, a whole row of the window with its channels, so few channels still fill them. Nor is
// there any padding to multiply. A task sums into a small copy of its box of x, with a margin for the windows
// that overhang. Where most of y is zero, each pixel takes only its other channels.
#include "cpu/conv/algorithm.h"
#include "cpu/matmul/listed_product.h"
#include "cpu/matmul/nonzeros.h"
#include "cpu/matmul/table_product.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kColumns = kTileColumns<float>;
/// The sums are swept once for each row of taps, so they should stay in L1.
constexpr int64_t kBoxElements = 4 << 10;
/// Likewise the weights that a pass of a `ListedProduct` reads.
constexpr int64_t kMostListedChannels = 2048 / kVectorBytes;

class Scatter final : public Convolution<float> {
 public:
  Scatter(const Correlation& forward, double density, int threads)
      : x_(forward.source), y_(forward.target), phase_(forward.phases[0]) {
    const Point taps = phase_.all(&PhaseAxis::taps);
    row_ = taps[kWidth] * x_.channels;
    tap_rows_ = taps[1] * taps[kHeight];
    panels_ = ceil_div(row_, kColumns);
    // Boxes inside an image compute the windows that straddle them twice, so they are kept large.
    const int64_t total = volume(x_.size), image = total / x_.size[0],
                  reach = ceil_div(total, volume(y_.size));
    const int64_t wanted = std::min(std::max(kBoxElements / x_.channels, 48 * reach), total / (2 * threads));
    boxes_ = Boxes(x_.size, std::max(wanted, std::min(image, 4 * taps[kHeight] * x_.size[kWidth])));
    Point size, outputs;
    for (int i = 0; i < kAxes; ++i) {
      const PhaseAxis& a = phase_.axes[i];
      margins_[i] = (a.taps - 1) * a.dilation;
      if (boxes_.largest()[i] == x_.size[i])
        margins_[i] =
            std::min(margins_[i],
                     std::max<int64_t>(
                         {0, -a.origin, a.origin + (a.count - 1) * a.stride + margins_[i] + 1 - x_.size[i]}));
      size[i] = boxes_.largest()[i] + 2 * margins_[i];
      outputs[i] = std::min(a.count, ceil_div(size[i], a.stride));
    }
    strides_ = dense_strides(size, x_.channels);
    sums_size_ = whole_lines<float>(volume(size) * x_.channels + kLanes<float>);
    table_ = table_size<float>(volume(outputs));
    depths_ = list_offsets({1, 1, 1, y_.channels}, {0, 0, 0, 1});
    tap_offsets_ = list_offsets(
        {1, taps[1], taps[kHeight], 1},
        {0, phase_.axes[1].dilation * strides_[1], phase_.axes[kHeight].dilation * strides_[kHeight], 0});
    scratch = sums_size_ + 2 * table_;
    prepare_tasks = tap_rows_;
    prepared_size = tap_rows_ * tap_row_size();
    efficient_images = ceil_div(48, volume(y_.size) / y_.size[0]);
    const double dense = volume(outputs) * tap_rows_ * (y_.channels + 10) * cycles_per_step<float>(row_);
    const double sparse = density < 1 ? sparse_cycles(volume(outputs), density) : dense;
    if (sparse < dense) prepare_to_skip_zeros(volume(outputs));
    scratch = std::max(scratch, sums_size_ + 2 * whole_lines<float>(boxes_.largest()[kWidth] * x_.channels));
    form = forward.form(Layout::Scatter, sparse < dense);
    cycles = units(x_.size[0]) * (std::min(dense, sparse) + 3.0 * sums_size_ / kLanes<float>);
    cycles = with_idling(cycles, units(x_.size[0]), threads) +
             forward.cycles_to_prepare(0.5 * prepared_size, prepared_size * sizeof(float));
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }

  void prepare(const Operands<float>& operands, int64_t tap_row) const override {
    for (int64_t j = 0; j < row_; j += kColumns)
      pack(operands.weights + tap_row * row_ + j, y_.weight_stride, 1, y_.channels,
           std::min(kColumns, row_ - j), panel(operands, tap_row, j), kColumns);
    if (vectors_.empty()) return;
    const auto channel_is_finite = [&](int64_t k) {
      return all_finite(operands.weights + k * y_.weight_stride + tap_row * row_, row_);
    };
    is_finite(operands, tap_row) = std::ranges::all_of(depths_, channel_is_finite);
  }

  void compute(const Operands<float>& operands, int64_t, int64_t unit, float* sums) const override {
    const Box box = boxes_.at(operands.images, unit);
    std::fill_n(sums, sums_size_, 0.f);
    add_windows(operands, box, sums);
    const int64_t length = box.size[kWidth] * x_.channels;
    const Ending<float> ending = along_row(operands.ending, length, sums + sums_size_);
    for_each_row(box.size, [&](const Point& row) {
      const float* from = sums + dot(margins_, strides_) + dot(row, strides_);
      const int64_t first = dot(box.first, x_.strides) + dot(row, x_.strides);
      if (ending.is_plain()) return void(std::copy_n(from, length, operands.target + first));
      for (int64_t i = 0; i < length; i += kLanes<float>) {
        Tile<float, 1, 1> pixels{{{load(from + i)}}};
        ending.apply(pixels, i, [&](int) { return first + i; });
        store_lanes(operands.target + first + i, pixels.sums[0][0],
                    std::min<int64_t>(kLanes<float>, length - i));
      }
    });
  }

 private:
  /// The same, with its scale and bias repeated in `room` for each pixel of a row.
  Ending<float> along_row(Ending<float> ending, int64_t length, float* room) const {
    for (const float** term : {&ending.scale, &ending.bias}) {
      if (!*term) continue;
      std::copy_n(*term, x_.channels, room);
      for (int64_t i = x_.channels; i < length; ++i) room[i] = room[i - x_.channels];
      *term = std::exchange(room, room + whole_lines<float>(length));
    }
    return ending;
  }

  float* panel(const Operands<float>& operands, int64_t tap_row, int64_t column) const {
    return operands.prepared + panel_offset(tap_row, column);
  }
  int64_t panel_offset(int64_t tap_row, int64_t column) const {
    return tap_row * tap_row_size() + column / kColumns * y_.channels * kColumns;
  }
  /// Its panels, and a line that tells whether they are finite.
  int64_t tap_row_size() const { return panels_ * y_.channels * kColumns + whole_lines<float>(1); }
  float& is_finite(const Operands<float>& operands, int64_t tap_row) const {
    return panel(operands, tap_row + 1, 0)[-1];
  }

  bool skips_zeros(const Operands<float>& operands) const {
    bool skips = !vectors_.empty();
    for (int64_t tap_row = 0; skips && tap_row < tap_rows_; ++tap_row) skips = is_finite(operands, tap_row);
    return skips;
  }

  int64_t listed_channels() const { return even_block(y_.channels, kMostListedChannels, kLanes<float>); }

  double sparse_cycles(int64_t pixels, double density) const {
    const int64_t depth = listed_channels(), vectors = tap_rows_ * ceil_div(row_, kLanes<float>);
    return ceil_div(y_.channels, depth) * (EntryLists::cycles_to_list(pixels, depth, false) +
                                           ListedProduct::cycles(density * pixels * depth, pixels, vectors));
  }

  void prepare_to_skip_zeros(int64_t pixels) {
    for (int64_t tap_row = 0; tap_row < tap_rows_; ++tap_row)
      for (int64_t j = 0; j < row_; j += kLanes<float>)
        vectors_.push_back({panel_offset(tap_row, j) + j % kColumns, tap_offsets_[tap_row] + j, row_ - j});
    weight_rows_ = list_offsets({1, 1, 1, listed_channels()}, {0, 0, 0, kColumns});
    scratch += EntryLists::size(pixels, listed_channels());
  }

  /// Of all the pixels of y whose windows touch the box.
  void add_windows(const Operands<float>& operands, const Box& box, float* sums) const {
    auto* const y_rows = reinterpret_cast<int64_t*>(sums + sums_size_);
    auto* const sum_rows = reinterpret_cast<int64_t*>(sums + sums_size_ + table_);
    const float* y = operands.source;
    Point size, steps, y_steps = y_.strides;
    for (int i = 0; i < kAxes; ++i) {
      const PhaseAxis& a = phase_.axes[i];
      const int64_t low = box.first[i] - (a.taps - 1) * a.dilation - a.origin,
                    high = box.first[i] + box.size[i] - a.origin;
      const int64_t first = ceil_div(std::max<int64_t>(low, 0), a.stride);
      size[i] = std::min(ceil_div(high, a.stride), a.count) - first;
      if (size[i] <= 0) return;
      steps[i] = a.stride * strides_[i];
      y += first * y_.strides[i];
      sums += (a.origin + first * a.stride - box.first[i] + margins_[i]) * strides_[i];
    }
    // Go down the columns: a load that partly overlaps a recent store would have to wait for it.
    for (Point* point : {&size, &steps, &y_steps}) std::swap((*point)[kHeight], (*point)[kWidth]);
    list_offsets(size, y_steps, y_rows);
    list_offsets(size, steps, sum_rows);

    if (skips_zeros(operands)) {
      float* const memory = reinterpret_cast<float*>(sum_rows) + table_;
      for (int64_t k = 0, each = listed_channels(); k < y_.channels; k += each) {
        const EntryLists lists(y + k, y_rows, volume(size), std::min(each, y_.channels - k), memory);
        ListedProduct{lists, operands.prepared + k * kColumns, weight_rows_.data(), sums, sum_rows, vectors_}
            .run();
        check_interrupt();
      }
      return;
    }
    for (int64_t tap_row = 0; tap_row < tap_rows_; ++tap_row) {
      if (tap_row % 8 == 7) check_interrupt();
      for (int64_t j = 0; j < row_; j += kColumns) {
        multiply<float>({.a = y,
                         .a_rows = y_rows,
                         .a_depths = depths_.data(),
                         .b = panel(operands, tap_row, j),
                         .b_step = kColumns,
                         .c = sums + tap_offsets_[tap_row] + j,
                         .c_rows = sum_rows,
                         .rows = volume(size),
                         .depth = y_.channels,
                         .columns = std::min(kColumns, row_ - j),
                         .accumulate = true,
                         .edge = Edge::Kept});
      }
    }
  }

  Images x_, y_;
  Phase phase_;
  Boxes boxes_;
  Point margins_, strides_;
  int64_t row_, tap_rows_, panels_, sums_size_, table_;
  std::vector<int64_t> depths_, tap_offsets_;
  /// Empty unless zeros are skipped.
  std::vector<VectorPlace> vectors_;
  std::vector<int64_t> weight_rows_;
};

}  // namespace

std::unique_ptr<Convolution<float>> make_scatter(const Correlation& forward, double density, int threads) {
  const auto undilated = [](const PhaseAxis& axis) { return axis.dilation == 1; };
  if (forward.groups > 1 || !std::ranges::all_of(forward.phases[0].axes, undilated)) return nullptr;
  return std::make_unique<Scatter>(forward, density, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
