#include "cpu/conv/direct.h"

#include "cpu/conv/gaps.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// The prepared filter is [group][panel][phase][(tap, c)][width].
template <class T>
class Direct final : public Convolution<T> {
 public:
  Direct(const Correlation& problem, int threads)
      : problem_(problem),
        columns_(problem.target.channels),
        panels_(ceil_div(columns_, kColumns)),
        width_(panel_width<T>(problem)) {
    choose_blocks(threads);
    const int64_t channels = problem.source.channels, all_units = units(problem.counts[0]);
    this->pieces = problem.groups * blocks();
    int64_t deepest = 0;
    for (const Phase& phase : problem.phases) {
      Windows<T> windows(problem.source, phase, boxes_.largest(), channels, false);
      phases_.push_back({windows, windows.list_taps(channels), phase.list_weights(), depth_});
      const int64_t steps = phases_.back().taps.size();
      depth_ += steps;
      deepest = std::max(deepest, steps);
      copy_ = std::max(copy_, windows.copy_size);
      // Each box pays for its tables and copy, and for a last tile that is too thin to run at full speed.
      const int64_t outputs = volume(phase.size()), boxes = std::min(all_units, outputs);
      this->cycles += problem.groups * (outputs + 2 * boxes) * (steps + 6) * cycles_per_step<T>(columns_) +
                      this->pieces * boxes * (200 + windows.copy_cycles);
    }
    const int64_t filter_size = problem.groups * panels_ * depth_ * width_;
    this->cycles = with_idling(this->cycles, this->pieces * all_units, threads) +
                   problem.cycles_to_prepare(4.0 * filter_size / kLanes<T>, filter_size * sizeof(T));
    table_ = table_size<T>(volume(boxes_.largest()));
    this->scratch = 2 * table_ + copy_;
    this->efficient_images = images_to_fill(problem, boxes_);
    this->fetches_ahead = true;
    cold_filter_ = filter_size * sizeof(T) > kLevel2Bytes / 2 || all_units <= 2;
    // Few pixels get through a filter so fast that it has to be fetched in many small steps.
    pass_depth_ = filter_size * sizeof(T) > kLevel2Bytes / 2 && volume(boxes_.largest()) < kMinPixels
                      ? 64
                      : kPanelDepth;
    // Weights that few units read are packed as they are needed, and so never leave the cache.
    if ((all_units > 2 || problem.fixed_filter) && depth_ > 0) {
      this->prepare_tasks = problem.groups * panels_;
      this->prepared_size = filter_size;
      this->form = problem.form(Layout::Direct, 0);
    } else {
      this->scratch += deepest * width_;
    }
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }

  void prepare(const Operands<T>& operands, int64_t task) const override {
    const int64_t group = task / panels_, column = task % panels_ * kColumns;
    for (const Reading& phase : phases_)
      pack_weights(operands, phase, group, column, prepared_panel(operands, phase, group, column));
  }

  void compute(const Operands<T>& operands, int64_t piece, int64_t unit, T* scratch) const override {
    const int64_t group = piece / blocks(), block = piece % blocks(), channels = problem_.source.channels;
    const Range columns{block * block_, block + 1 == blocks() ? columns_ : (block + 1) * block_};
    auto* const source_rows = reinterpret_cast<int64_t*>(scratch);
    auto* const target_rows = reinterpret_cast<int64_t*>(scratch + table_);
    T *const copy = scratch + 2 * table_, *const packed = copy + copy_;
    const T* const images = operands.source + group * channels;
    const Box whole = boxes_.at(operands.images, unit);
    if (problem_.has_gaps)
      fill_gaps(problem_, operands, whole,
                {group * columns_ + columns.begin, group * columns_ + columns.end});
    const bool fetches = problem_.source.bytes<T>() > 8 * kLevel2Bytes && columns.end == columns_ &&
                         unit + 1 < units(operands.images);
    const Range next = fetches ? problem_.pixels_new_to(boxes_.at(operands.images, unit + 1)) : Range{};

    for (size_t p = 0; p < phases_.size(); ++p) {
      const Reading& phase = phases_[p];
      const Box box = problem_.phases[p].clip(whole);
      const int64_t rows = volume(box.size), depth = phase.taps.size();
      if (rows == 0) continue;
      const T* source = phase.windows.gather(images, box, channels, copy);
      Point steps = problem_.target.strides;
      for (int i = 0; i < kAxes; ++i) steps[i] *= problem_.steps[i];
      list_offsets(box.size, phase.windows.pixel_strides, source_rows);
      list_offsets(box.size, steps, target_rows);
      const int64_t corner = dot(problem_.phases[p].target_of(box.first), problem_.target.strides);
      for (int64_t j = columns.begin; j < columns.end; j += kColumns) {
        const Range panel = panel_at(j);
        const int64_t channel = group * columns_ + panel.begin;
        if (!this->prepare_tasks) pack_weights(operands, phase, group, j, packed);
        Prefetcher ahead;
        if (cold_filter_) fetch_panel(ahead, operands, phase, group, j + kColumns);
        const int64_t panels = ceil_div(columns.size(), kColumns), turns = phases_.size() * panels,
                      turn = p * panels + (j - columns.begin) / kColumns;
        ahead.add(operands.upcoming.share(turns, turn));
        if (fetches) {
          const Range part = share(next.size(), turns, turn);
          fetch_pixels(ahead, problem_.source, images, {next.begin + part.begin, next.begin + part.end},
                       channels);
        }
        ahead.spread_over(steps_of(rows, depth, pass_depth_));
        multiply_pixels({.a = source,
                         .a_rows = source_rows,
                         .a_depths = phase.taps.data(),
                         .b = this->prepare_tasks ? prepared_panel(operands, phase, group, j) : packed,
                         .b_step = width_,
                         .c = operands.target + corner + channel,
                         .c_rows = target_rows,
                         .rows = rows,
                         .depth = depth,
                         .columns = panel.size(),
                         .ending = operands.ending.from(corner + channel, channel),
                         .pass_depth = pass_depth_},
                        ahead);
      }
    }
  }

 private:
  static constexpr int64_t kColumns = kTileColumns<T>;

  /// Where a phase finds its factors.
  struct Reading {
    Windows<T> windows;
    std::vector<int64_t> taps, weights;
    int64_t first_depth;
  };

  /// Boxes shrink until every thread has a few, and only then are the columns cut.
  void choose_blocks(int threads) {
    const int64_t total = volume(problem_.counts), wanted = threads == 1 ? 1 : 4 * threads,
                  groups = problem_.groups;
    block_ = even_block(columns_, 512, kColumns);
    const int64_t source_share = ceil_div(volume(problem_.source.size), total) * problem_.source.channels;
    const int64_t fitting =
        std::max<int64_t>(kBoxBytes / sizeof(T) / (source_share + kColumns), 4 * kMinPixels);
    const int64_t shared_out = total * groups * ceil_div(columns_, block_) / wanted;
    // Each box reads all of its piece's weights, so large ones call for many pixels, as long as no thread
    // idles.
    const int64_t least =
        std::min(problem_.group_weights * sizeof(T) > 4 * kBoxBytes ? 4 * kMinPixels + 8 : kMinPixels,
                 std::max(total / ceil_div(threads, groups * panels_), kMinPixels / 4));
    boxes_ = Boxes(problem_.counts, std::clamp(std::min(fitting, shared_out), least, kMaxPixels));
    const int64_t cuts = ceil_div(wanted, groups * units(problem_.counts[0]));
    block_ = std::min(block_, round_up(ceil_div(columns_, cuts), kColumns));
  }

  /// A last panel that would end within a vector starts early instead, and repeats some of the one before.
  /// The two therefore belong to one piece.
  Range panel_at(int64_t column) const {
    if (column == 0 || column + kColumns <= columns_) return {column, std::min(column + kColumns, columns_)};
    return {columns_ - round_up(columns_ - column, kLanes<T>), columns_};
  }
  int64_t blocks() const {
    return ceil_div(panels_ - (panels_ > 1 && columns_ % kLanes<T> != 0), block_ / kColumns);
  }

  T* prepared_panel(const Operands<T>& operands, const Reading& phase, int64_t group, int64_t column) const {
    return operands.prepared + ((group * panels_ + column / kColumns) * depth_ + phase.first_depth) * width_;
  }

  void fetch_panel(Prefetcher& ahead, const Operands<T>& operands, const Reading& phase, int64_t group,
                   int64_t column) const {
    if (column >= columns_) return;
    if (this->prepare_tasks)
      ahead.add(prepared_panel(operands, phase, group, column), 1, phase.taps.size() * width_);
    else if (phase.first_depth == 0)
      problem_.fetch_weights(ahead, operands.weights + group * problem_.group_weights,
                             {0, problem_.source.channels}, panel_at(column));
  }

  void pack_weights(const Operands<T>& operands, const Reading& phase, int64_t group, int64_t column,
                    T* to) const {
    const int64_t step = problem_.source.weight_stride, column_step = problem_.target.weight_stride;
    const T* weights =
        operands.weights + group * problem_.group_weights + panel_at(column).begin * column_step;
    // The forward pass finds all of its taps in one run.
    const bool one_run =
        step == 1 && std::ranges::is_sorted(phase.weights) &&
        phase.weights.back() - phase.weights[0] + problem_.source.channels == phase.taps.size();
    const int64_t run = one_run ? phase.taps.size() : problem_.source.channels;
    for (int64_t tap = 0; tap * run < phase.taps.size(); ++tap)
      pack(weights + phase.weights[tap], step, column_step, run, panel_at(column).size(),
           to + tap * run * width_, width_);
  }

  /// Pixels that are narrower than a vector are stored whole, each over the start of the next, up to the last
  /// few.
  void multiply_pixels(TableProduct<T> product, Prefetcher& ahead) const {
    const int64_t spilled = ceil_div(kLanes<T>, product.columns), rows = product.rows;
    const bool dense = product.columns == problem_.target.strides[kWidth] &&
                       product.c_rows[rows - 1] == (rows - 1) * product.columns;
    if (dense && product.columns % kLanes<T> != 0 && product.depth <= pass_depth_ && rows > spilled) {
      product.rows -= spilled;
      product.edge = Edge::Spare;
      multiply(product, ahead);
      product.a_rows += product.rows;
      product.c_rows += product.rows;
      product.rows = spilled;
      product.edge = Edge::Foreign;
    }
    multiply(product, ahead);
  }

  Correlation problem_;
  int64_t columns_, panels_, width_;  ///< The target's channels in a group, and how they are packed.
  Boxes boxes_;
  std::vector<Reading> phases_;
  int64_t block_;      ///< The columns of a piece.
  int64_t depth_ = 0;  ///< Over all phases.
  int64_t table_, copy_ = 0, pass_depth_;
  bool cold_filter_;  ///< Whether a panel is unlikely to be in L2 when its turn comes.
};

}  // namespace

template <class T>
std::unique_ptr<Convolution<T>> make_direct(const Correlation& problem, int threads) {
  return std::make_unique<Direct<T>>(problem, threads);
}

template std::unique_ptr<Convolution<float>> make_direct(const Correlation&, int);
template std::unique_ptr<Convolution<double>> make_direct(const Correlation&, int);

}  // namespace fl::cpu::FUSELET_ISA
