#include "cpu/conv/direct.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class Direct final : public Convolution<T> {
 public:
  Direct(const Correlation& problem, int threads) : problem_(problem), channels_(problem) {
    const auto [depthwise, groups, depth, columns, column_weights] = channels_;
    choose_blocks(threads);
    const int64_t pixels = volume(boxes_.largest());
    int64_t copy_size = 0, deepest = 0;
    for (const Phase& phase : problem.phases) {
      Windows<T> windows(problem.source, phase, boxes_.largest(), depthwise ? block_ : depth, false);
      const auto& added =
          phases_.emplace_back(Prepared{windows, windows.list_taps(depth), phase.list_weights(), depth_});
      const int64_t steps = added.taps.size();
      depth_ += steps;
      deepest = std::max(deepest, steps);
      copy_size = std::max(copy_size, windows.copy_size);
      // Each box pays for its tables and copy, and for a last tile that is too thin to run at full speed.
      const int64_t outputs = volume(phase.size()), boxes = std::min(units(problem.counts[0]), outputs);
      // Depthwise work is bound by loads. Where windows overlap much, a copy that streams them in pays.
      const bool overlap = steps > 4 && phase.axes[kWidth].stride == 1;
      const double loads = !depthwise ? 1 : windows.copy_size == 0 && overlap ? 2.1 : 1.6;
      const double step = loads * cycles_per_step<T>(columns);
      const int64_t copies = groups * ceil_div(columns, block_);
      this->cycles += groups * (outputs + 2 * boxes) * (steps + 6) * step +
                      copies * boxes * (200 + 2.0 * windows.copy_size / kLanes<T>);
    }
    this->cycles += 4.0 * groups * depth_ * ceil_div(columns, kLanes<T>);
    table_ = table_size<T>(pixels);
    copy_ = copy_size;
    this->pieces = groups * ceil_div(columns, block_);
    this->scratch = 2 * table_ + copy_;
    this->efficient_images =
        ceil_div(std::min(kMinPixels, pixels) * problem.counts[0], volume(problem.counts));
    // Weights that few units read are packed as they are needed, and so never leave the cache.
    if (units(problem.counts[0]) > 2 && depth_ > 0) {
      this->prepare_tasks = groups * ceil_div(columns, kColumns);
      this->prepared_size = this->prepare_tasks * depth_ * width();
    } else {
      this->scratch += deepest * width();
    }
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }

  void prepare(const Operands<T>& operands, int64_t task) const override {
    const int64_t panels = ceil_div(channels_.columns, kColumns);
    for (const Prepared& phase : phases_)
      pack_weights(operands, phase, task / panels, task % panels * kColumns,
                   operands.prepared + (task * depth_ + phase.first_depth) * width());
  }

  void compute(const Operands<T>& operands, int64_t piece, int64_t unit, T* scratch) const override {
    const auto [depthwise, groups, depth, columns, column_weights] = channels_;
    const int64_t blocks = ceil_div(columns, block_), group = piece / blocks;
    const int64_t begin = piece % blocks * block_, end = std::min(begin + block_, columns);
    auto* const source_rows = reinterpret_cast<int64_t*>(scratch);
    auto* const target_rows = reinterpret_cast<int64_t*>(scratch + table_);
    T *const copy = scratch + 2 * table_, *const packed = copy + copy_;
    const T* bias = operands.bias ? operands.bias + group * columns : nullptr;
    const Box whole = boxes_.at(operands.images, unit);
    if (problem_.has_gaps) fill_gaps(operands, whole, group * columns + begin, end - begin);

    for (size_t p = 0; p < phases_.size(); ++p) {
      const Prepared& phase = phases_[p];
      Box box = whole;
      Point corner, steps;
      for (int i = 0; i < kAxes; ++i) {
        const PhaseAxis& a = problem_.phases[p].axes[i];
        box.first[i] = std::max(whole.first[i], a.begin);
        box.size[i] = std::max<int64_t>(std::min(whole.first[i] + whole.size[i], a.count) - box.first[i], 0);
        corner[i] = a.first + box.first[i] * a.step;
        steps[i] = a.step * problem_.target.strides[i];
      }
      if (volume(box.size) == 0) continue;
      const T* source = depthwise ? phase.windows.gather(operands.source + begin, box, end - begin, copy)
                                  : phase.windows.gather(operands.source + group * depth, box, depth, copy);
      list_offsets(box.size, phase.windows.pixel_strides, source_rows);
      list_offsets(box.size, steps, target_rows);
      for (int64_t j = begin; j < end; j += kColumns) {
        const int64_t panel = group * ceil_div(columns, kColumns) + j / kColumns;
        if (!this->prepare_tasks) pack_weights(operands, phase, group, j, packed);
        multiply_pixels({.a = depthwise ? source + j - begin : source,
                         .a_rows = source_rows,
                         .a_depths = phase.taps.data(),
                         .b = this->prepare_tasks
                                  ? operands.prepared + (panel * depth_ + phase.first_depth) * width()
                                  : packed,
                         .b_step = width(),
                         .c = operands.target + dot(corner, problem_.target.strides) + group * columns + j,
                         .c_rows = target_rows,
                         .rows = volume(box.size),
                         .depth = std::ssize(phase.taps),
                         .columns = std::min(kColumns, end - j),
                         .bias = bias ? bias + j : nullptr,
                         .relu = operands.relu,
                         .columnwise = depthwise});
      }
    }
  }

 private:
  static constexpr int64_t kColumns = kTileColumns<T>;

  struct Prepared {
    Windows<T> windows;
    std::vector<int64_t> taps, weights;
    int64_t first_depth;
  };

  /// Of a packed panel.
  int64_t width() const { return std::min(kColumns, round_up(channels_.columns, kLanes<T>)); }

  /// Boxes shrink until every thread has a few, and only then are the columns cut.
  void choose_blocks(int threads) {
    const auto [depthwise, groups, depth, columns, column_weights] = channels_;
    const int64_t total = volume(problem_.counts), wanted = threads == 1 ? 1 : 4 * threads;
    block_ = even_block(columns, depthwise ? 64 : 512, kColumns);
    const int64_t source_share = ceil_div(volume(problem_.source.size), total) * (depthwise ? block_ : depth);
    const int64_t fitting =
        std::max<int64_t>(kBoxBytes / sizeof(T) / (source_share + kColumns), 4 * kMinPixels);
    const int64_t shared_out = total * groups * ceil_div(columns, block_) / wanted;
    // Each box reads all of its piece's weights, so large ones call for many pixels.
    const int64_t least =
        problem_.group_weights * sizeof(T) > 4 * kBoxBytes ? 4 * kMinPixels + 8 : kMinPixels;
    boxes_ = Boxes(problem_.counts, std::clamp(std::min(fitting, shared_out), least, kMaxPixels));
    const int64_t cuts = ceil_div(wanted, groups * units(problem_.counts[0]));
    block_ = std::min(block_, round_up(ceil_div(columns, cuts), kColumns));
  }

  void pack_weights(const Operands<T>& operands, const Prepared& phase, int64_t group, int64_t column,
                    T* to) const {
    const T* weights = operands.weights + group * problem_.group_weights + column * channels_.column_weights;
    const int64_t columns = std::min(kColumns, channels_.columns - column),
                  step = problem_.source.weight_stride;
    // The forward pass finds all of its taps in one run.
    const bool one_run = step == 1 && std::ranges::is_sorted(phase.weights) &&
                         phase.weights.back() - phase.weights[0] + channels_.depth == phase.taps.size();
    const int64_t run = one_run ? phase.taps.size() : channels_.depth;
    for (int64_t tap = 0; tap * run < phase.taps.size(); ++tap)
      pack(weights + phase.weights[tap], step, channels_.column_weights, run, columns,
           to + tap * run * width(), width());
  }

  /// Pixels that are narrower than a vector are stored whole, each over the start of the next, up to the last
  /// few.
  void multiply_pixels(Panel<T> panel) const {
    const int64_t spilled = ceil_div(kLanes<T>, panel.columns), rows = panel.rows;
    const bool dense = panel.columns == problem_.target.strides[kWidth] &&
                       panel.c_rows[rows - 1] == (rows - 1) * panel.columns;
    if (dense && panel.columns % kLanes<T> != 0 && panel.depth <= kPanelDepth && rows > spilled) {
      panel.rows -= spilled;
      panel.padded = true;
      multiply(panel);
      panel.a_rows += panel.rows;
      panel.c_rows += panel.rows;
      panel.rows = spilled;
      panel.padded = false;
    }
    multiply(panel);
  }

  /// Gives every target pixel of a box the value of those that no tap reaches.
  void fill_gaps(const Operands<T>& operands, const Box& box, int64_t channel, int64_t channels) const {
    const Images& target = problem_.target;
    Point first, size;
    for (int i = 0; i < kAxes; ++i) {
      first[i] = box.first[i] * problem_.steps[i];
      size[i] = i == 0 ? box.size[i] : std::min(box.size[i] * problem_.steps[i], target.size[i] - first[i]);
    }
    const int64_t pitch = target.strides[kWidth];
    const T floor = floor_of<T>(operands.relu);
    for_each_row(size, [&](const Point& row) {
      T* to = operands.target + dot(first, target.strides) + dot(row, target.strides) + channel;
      if (!operands.bias && channels == pitch) return std::fill(to, to + size[kWidth] * pitch, T{0});
      for (int64_t w = 0; w < size[kWidth]; ++w, to += pitch)
        for (int64_t c = 0; c < channels; ++c)
          to[c] = operands.bias ? at_least(floor, operands.bias[channel + c]) : 0;
    });
  }

  Correlation problem_;
  Channels channels_;
  Boxes boxes_;
  std::vector<Prepared> phases_;
  int64_t block_;      ///< The columns of a piece.
  int64_t depth_ = 0;  ///< Over all phases.
  int64_t table_, copy_;
};

}  // namespace

template <class T>
std::unique_ptr<Convolution<T>> make_direct(const Correlation& problem, int threads) {
  return std::make_unique<Direct<T>>(problem, threads);
}

template std::unique_ptr<Convolution<float>> make_direct(const Correlation&, int);
template std::unique_ptr<Convolution<double>> make_direct(const Correlation&, int);

}  // namespace fl::cpu::FUSELET_ISA
