#include "cpu/conv/direct.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// sums[(tap, c), k] = sum over pixels p of source[position(p, tap), c] * target[p, k]
template <class T>
class DirectGradient final : public WeightGradient<T> {
 public:
  DirectGradient(const Correlation& problem, int threads)
      : problem_(problem),
        channels_(problem),
        weights_(problem.phases[0].list_weights()),
        depth_block_(even_block(channels_.depth, std::max<int64_t>(64, 256 / weights_.size()))),
        column_block_(choose_column_block(threads)),
        boxes_(problem.counts, choose_pixels(threads)),
        windows_(problem.source, problem.phases[0], boxes_.largest(), pitch(),
                 crowded(problem.source.strides[kWidth])),
        rows_(windows_.list_taps(depth_block_)),
        last_rows_(windows_.list_taps((channels_.depth - 1) % depth_block_ + 1)),
        sums_rows_(list_offsets({1, 1, 1, std::ssize(rows_)}, {0, 0, 0, width()})) {
    const int64_t pixels = volume(boxes_.largest());
    table_ = table_size<T>(pixels);
    this->pieces = channels_.groups * ceil_div(channels_.depth, depth_block_) *
                   ceil_div(channels_.columns, column_block_);
    this->scratch = table_ + windows_.copy_size + pixels * width();
    this->sums_size = rows_.size() * width() * ceil_div(column_block_, kColumns);
    this->efficient_images =
        ceil_div(std::min(kMinPixels, pixels) * problem.counts[0], volume(problem.counts));
    this->cycles = channels_.groups * cycles_per_step<T>(channels_.columns) *
                       (channels_.depthwise ? 1.6 : 1.05) * (volume(problem.counts) + 32) * weights_.size() *
                       channels_.depth +
                   this->pieces * units(problem.counts[0]) * (200 + 2.0 * windows_.copy_size / kLanes<T>);
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }

  void accumulate(const Operands<T>& operands, int64_t index, int64_t unit, bool first, T* sums,
                  T* scratch) const override {
    const auto [group, depth, depths, column, columns] = piece(index);
    auto* const pixel_offsets = reinterpret_cast<int64_t*>(scratch);
    T *const copy = scratch + table_, *const packed = copy + windows_.copy_size;
    const Box box = boxes_.at(operands.images, unit);
    const T* source = channels_.depthwise ? windows_.gather(operands.source + column, box, columns, copy)
                                          : windows_.gather(operands.source + group * channels_.depth + depth,
                                                            box, depths, copy);
    list_offsets(box.size, windows_.pixel_strides, pixel_offsets);
    const T* target =
        operands.target + dot(box.first, problem_.target.strides) + group * channels_.columns + column;
    const int64_t pixels = volume(box.size), target_pitch = problem_.target.strides[kWidth];
    const auto& rows = depths == depth_block_ ? rows_ : last_rows_;
    const bool packs = target_pitch > 2 * kColumns && rows.size() > 32;
    for (int64_t j = 0; j < columns; j += kColumns, sums += rows_.size() * width()) {
      const int64_t count = std::min(kColumns, columns - j);
      if (packs) pack(target + j, target_pitch, 1, pixels, count, packed, width());
      multiply<T>({.a = channels_.depthwise ? source + j : source,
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
                   .padded = true,
                   .columnwise = channels_.depthwise});
    }
  }

  void emit(int64_t index, const T* sums, T* weights) const override {
    const auto [group, depth, depths, column, columns] = piece(index);
    weights += group * problem_.group_weights + column * channels_.column_weights + depth;
    constexpr int lanes = kLanes<T>;
    const int64_t step = width();
    for (int64_t k = 0; k < columns; k += lanes) {
      const T* from = sums + k / kColumns * rows_.size() * step + k % kColumns;
      for (int64_t tap : weights_) {
        T* const to = weights + k * channels_.column_weights + tap;
        const int64_t count = std::min<int64_t>(lanes, columns - k);
        int64_t c = 0;
        if (count == lanes && depths >= lanes)
          pack(from, 1, step, lanes, c = depths / lanes * lanes, to, channels_.column_weights);
        for (; c < depths; ++c)
          for (int64_t i = 0; i < count; ++i) to[i * channels_.column_weights + c] = from[c * step + i];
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
    const int64_t down = ceil_div(channels_.depth, depth_block_),
                  across = ceil_div(channels_.columns, column_block_);
    const int64_t depth = index % down * depth_block_, column = index / down % across * column_block_;
    return {index / down / across, depth, std::min(depth_block_, channels_.depth - depth), column,
            std::min(column_block_, channels_.columns - column)};
  }

  int64_t width() const { return std::min(kColumns, round_up(channels_.columns, kLanes<T>)); }

  /// Each step in depth moves to another pixel, and pixels this far apart would share a few cache sets.
  static bool crowded(int64_t pitch) { return pitch * sizeof(T) % 256 == 0; }

  int64_t pitch() const {
    const int64_t channels = channels_.depthwise ? column_block_ : depth_block_;
    return crowded(channels) ? channels + kCacheLine / sizeof(T) : channels;
  }

  int64_t choose_column_block(int threads) const {
    if (channels_.depthwise) return even_block(channels_.columns, 64, kColumns);
    // Few pixels cannot be shared out, so threads then share the columns.
    const int64_t others =
        channels_.groups * ceil_div(channels_.depth, depth_block_) * ceil_div(volume(problem_.counts), 256);
    return even_block(channels_.columns,
                      std::min<int64_t>(256, channels_.columns / ceil_div(threads, others)), kColumns);
  }

  int64_t choose_pixels(int threads) const {
    const int64_t total = volume(problem_.counts),
                  source_share = ceil_div(volume(problem_.source.size), total) * pitch();
    const int64_t fitting = kBoxBytes / sizeof(T) / (source_share + column_block_);
    return std::clamp<int64_t>(std::min(fitting, total / threads), 128, kMaxPixels);
  }

  Correlation problem_;
  Channels channels_;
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
