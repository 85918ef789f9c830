#include "cpu/conv/direct.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// sums[(tap, c), k] = sum over pixels p of source[position(p, tap), c] * target[p, k]
template <class T>
class DirectGradient final : public WeightGradient<T> {
 public:
  DirectGradient(const Correlation& problem, int threads)
      : problem_(problem),

        weights_(problem.phases[0].list_weights()),
        depth_block_(even_block(problem_.source.channels, std::max<int64_t>(64, 256 / weights_.size()))),
        column_block_(choose_column_block(threads)),
        boxes_(problem.counts, choose_pixels(threads)),
        windows_(problem.source, problem.phases[0], boxes_.largest(), pitch(),
                 crowded(problem.source.strides[kWidth])),
        rows_(windows_.list_taps(depth_block_)),
        last_rows_(windows_.list_taps((problem_.source.channels - 1) % depth_block_ + 1)),
        sums_rows_(list_offsets({1, 1, 1, std::ssize(rows_)}, {0, 0, 0, width()})) {
    const int64_t pixels = volume(boxes_.largest());
    table_ = table_size<T>(pixels);
    this->pieces = problem_.groups * ceil_div(problem_.source.channels, depth_block_) *
                   ceil_div(problem_.target.channels, column_block_);
    this->scratch = table_ + windows_.copy_size + pixels * width();
    this->sums_size = rows_.size() * width() * ceil_div(column_block_, kColumns);
    this->efficient_images = images_to_fill(problem, boxes_);
    this->fetches_ahead = true;
    this->cycles = problem_.groups * cycles_per_step<T>(problem_.target.channels) * 1.05 *
                       (volume(problem.counts) + 32) * weights_.size() * problem_.source.channels +
                   this->pieces * units(problem.counts[0]) * (200 + windows_.copy_cycles);
    this->cycles = with_idling(this->cycles, this->pieces * units(problem.counts[0]), threads);
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }

  void accumulate(const Operands<T>& operands, int64_t index, int64_t unit, bool first, T* sums,
                  T* scratch) const override {
    const auto [group, depth, depths, column, columns] = piece(index);
    auto* const pixel_offsets = reinterpret_cast<int64_t*>(scratch);
    T *const copy = scratch + table_, *const packed = copy + windows_.copy_size;
    const Box box = boxes_.at(operands.images, unit);
    const int64_t first_source = group * problem_.source.channels + depth,
                  first_target = group * problem_.target.channels + column;
    const T* source = windows_.gather(operands.source + first_source, box, depths, copy);
    list_offsets(box.size, windows_.pixel_strides, pixel_offsets);
    const T* target = operands.target + dot(box.first, problem_.target.strides) + first_target;
    const int64_t pixels = volume(box.size), target_pitch = problem_.target.strides[kWidth];
    const auto& rows = depths == depth_block_ ? rows_ : last_rows_;
    const bool packs = target_pitch > 2 * kColumns && rows.size() > 32;
    Prefetcher ahead;
    if (unit + 1 < units(operands.images)) {
      const Box next = boxes_.at(operands.images, unit + 1);
      fetch_pixels(ahead, problem_.source, operands.source + first_source, problem_.pixels_new_to(next),
                   depths);
      fetch_pixels(ahead, problem_.target, target, {pixels, pixels + volume(next.size)}, columns);
    }
    ahead.add(operands.upcoming);
    ahead.spread_over(ceil_div(columns, kColumns) * steps_of(rows.size(), pixels));
    for (int64_t j = 0; j < columns; j += kColumns, sums += rows_.size() * width()) {
      const int64_t count = std::min(kColumns, columns - j);
      if (packs) pack(target + j, target_pitch, 1, pixels, count, packed, width());
      multiply<T>({.a = source,
                   .a_rows = rows.data(),
                   .a_depths = pixel_offsets,
                   .b = packs ? packed : target + j,
                   .b_step = packs ? width() : target_pitch,
                   .c = sums,
                   .c_rows = sums_rows_.data(),
                   .rows = std::ssize(rows),
                   .depth = pixels,
                   .columns = count,
                   .accumulate = !first,
                   .edge = Edge::Spare},
                  ahead);
    }
  }

  void emit(int64_t index, T* sums, T* weights) const override {
    const auto [group, depth, depths, column, columns] = piece(index);
    weights += group * problem_.group_weights + column * problem_.target.weight_stride + depth;
    constexpr int lanes = kLanes<T>;
    const int64_t step = width();
    for (int64_t k = 0; k < columns; k += lanes) {
      const T* from = sums + k / kColumns * rows_.size() * step + k % kColumns;
      for (int64_t tap : weights_) {
        T* const to = weights + k * problem_.target.weight_stride + tap;
        const int64_t count = std::min<int64_t>(lanes, columns - k);
        int64_t c = 0;
        if (count == lanes && depths >= lanes)
          pack(from, 1, step, lanes, c = depths / lanes * lanes, to, problem_.target.weight_stride);
        for (; c < depths; ++c)
          for (int64_t i = 0; i < count; ++i) to[i * problem_.target.weight_stride + c] = from[c * step + i];
        from += depths * step;
      }
    }
  }

 private:
  static constexpr int64_t kColumns = kTileColumns<T>;

  struct Piece {
    int64_t group, depth, depths, column, columns;
  };

  Piece piece(int64_t index) const {
    const int64_t down = ceil_div(problem_.source.channels, depth_block_),
                  across = ceil_div(problem_.target.channels, column_block_);
    const int64_t depth = index % down * depth_block_, column = index / down % across * column_block_;
    return {index / down / across, depth, std::min(depth_block_, problem_.source.channels - depth), column,
            std::min(column_block_, problem_.target.channels - column)};
  }

  int64_t width() const { return panel_width<T>(problem_); }

  /// Each step in depth moves to another pixel, and pixels this far apart would share a few cache sets.
  static bool crowded(int64_t pitch) { return pitch * sizeof(T) % 256 == 0; }

  int64_t pitch() const {
    return crowded(depth_block_) ? depth_block_ + kCacheLine / sizeof(T) : depth_block_;
  }

  int64_t choose_column_block(int threads) const {
    // Few pixels cannot be shared out, so threads then share the columns.
    const int64_t others = problem_.groups * ceil_div(problem_.source.channels, depth_block_) *
                           ceil_div(volume(problem_.counts), 256);
    return even_block(problem_.target.channels,
                      std::min<int64_t>(256, problem_.target.channels / ceil_div(threads, others)), kColumns);
  }

  int64_t choose_pixels(int threads) const {
    const int64_t total = volume(problem_.counts),
                  source_share = ceil_div(volume(problem_.source.size), total) * pitch();
    const int64_t fitting = kBoxBytes / sizeof(T) / (source_share + column_block_);
    return std::clamp<int64_t>(std::min(fitting, total / threads), 128, kMaxPixels);
  }

  Correlation problem_;

  std::vector<int64_t> weights_;
  int64_t depth_block_, column_block_;
  Boxes boxes_;
  Windows<T> windows_;
  std::vector<int64_t> rows_, last_rows_, sums_rows_;
  int64_t table_;
};

}  // namespace

template <class T>
std::unique_ptr<WeightGradient<T>> make_direct_gradient(const Correlation& forward, int threads) {
  return std::make_unique<DirectGradient<T>>(forward, threads);
}

template std::unique_ptr<WeightGradient<float>> make_direct_gradient(const Correlation&, int);
template std::unique_ptr<WeightGradient<double>> make_direct_gradient(const Correlation&, int);

}  // namespace fl::cpu::FUSELET_ISA
