// Convolution as a product whose left factor is never built: its rows are the pixels of a box, its depth is
// (tap, channel), and `Panel` finds each element in the source through two tables of offsets. The weight
// gradient swaps the two tables. Vectors run along the target's channels.
//
// A depthwise layer is treated as one group in which each column reads its own channel.
#include "cpu/conv/windows.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// A box's source and target should stay in L2.
constexpr int64_t kBoxBytes = 128 << 10;
constexpr int64_t kMinPixels = 48, kMaxPixels = 1024;

/// The channels of a problem, as the columns and depth of a product.
struct Channels {
  explicit Channels(const Correlation& p)
      : depthwise(p.groups > 1 && p.source.channels == 1 && p.target.channels == 1),
        groups(depthwise ? 1 : p.groups),
        depth(p.source.channels),
        columns(depthwise ? p.groups : p.target.channels),
        column_weights(depthwise ? p.group_weights : p.target.weight_stride) {}

  bool depthwise;
  int64_t groups, depth, columns, column_weights;
};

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
      const double step = depthwise ? 1.6 * cycles_per_step<T>(columns) : cycles_per_step<T>(columns);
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
    const int64_t step = width();
    weights += group * problem_.group_weights + depth;
    for (int64_t k = 0; k < columns; ++k) {
      const T* from = sums + k / kColumns * rows_.size() * step + k % kColumns;
      for (int64_t tap : weights_) {
        T* to = weights + (column + k) * channels_.column_weights + tap;
        for (int64_t c = 0; c < depths; ++c, from += step) to[c] = *from;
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
std::unique_ptr<Convolution<T>> make_direct(const Correlation& problem, int threads) {
  return std::make_unique<Direct<T>>(problem, threads);
}

template <class T>
std::unique_ptr<WeightGradient<T>> make_direct_gradient(const Correlation& forward, int threads) {
  return std::make_unique<DirectGradient<T>>(forward, threads);
}

template std::unique_ptr<Convolution<float>> make_direct(const Correlation&, int);
template std::unique_ptr<Convolution<double>> make_direct(const Correlation&, int);
template std::unique_ptr<WeightGradient<float>> make_direct_gradient(const Correlation&, int);
template std::unique_ptr<WeightGradient<double>> make_direct_gradient(const Correlation&, int);

}  // namespace fl::cpu::FUSELET_ISA
