#include "cpu/map/tiling.h"

#include <algorithm>
#include <numeric>

#include "cpu/kernel.h"

namespace fl::cpu {
namespace {

/// Tile sizes in elements, for a tile that is copied, or read again by a reduction, and for one that is not.
constexpr int64_t kCachedTile = 2048, kStreamedTile = 8192;
/// One that is transposed outgrows the L1 cache, for the sake of rows that are long enough to prefetch.
constexpr int64_t kTransposedTile = 16384;
/// A tile below this size takes in more axes, since setting it up would cost as much as running it.
constexpr int64_t kSmallTile = 1024;
/// The bytes that a tile of a copy may straddle, so that the next piece of a concatenation finds them cached.
constexpr int64_t kCachedSpan = 16 << 10;
/// Folding the lanes of a row this short costs more than transposing, which puts a row in each lane.
constexpr int64_t kShortRow = 8;
/// Rows in a tile that is transposed, which fill a cache line, and in one whose rows are reduced.
constexpr int64_t kTransposedRows = 16, kReducedRows = 4;
/// Rows in a tile that is reduced where it lies, and need not fit the cache.
constexpr int64_t kStreamedRows = 32;
/// The most terms that a tile gives a partial sum.
constexpr int64_t kLongestSum = 2 * Reducer::kRunLength;

bool is_position(Reduction reduction) {
  return reduction == Reduction::ArgMax || reduction == Reduction::ArgMin;
}

/// The loop's operands in its own order of axes, after a leading axis of one element.
std::vector<Operand> operands_of(const Program& program, const Loop& loop) {
  const std::vector<int64_t> sizes = value_sizes(program, loop);
  std::vector<Operand> operands;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t output = i - loop.inputs.size();
    const Access& access = output < 0 ? loop.inputs[i] : loop.outputs[output];
    const bool holds_positions = output >= 0 && is_position(program.outputs[output].reduction);
    Shape steps{0};
    for (int64_t stride : access.strides)
      steps.push_back(stride * (holds_positions ? size_of(DType::Int64) : sizes[i]));
    operands.push_back({access.slot, sizes[i], steps});
  }
  return operands;
}

class Chooser {
 public:
  Chooser(const Program& program, const Loop& loop, int strip)
      : program_(program),
        strip_(strip),
        inputs_(loop.inputs.size()),
        operands_(operands_of(program, loop)),
        reduced_(loop.reduced << 1) {
    extents_.append(loop.extents.begin(), loop.extents.end());
    if (reduces(program) && reduced_ == 0) reduced_ = 1;
    choose_columns();
    if (reduced_)
      choose_rows_of_reduction();
    else
      choose_rows();
  }

  Tiling choose() {
    Tiling tiling{};
    sums_ = count_machine_sums();
    tiling.flat = suits_flat_tiles();
    if (tiling.flat && !is_reduced(rows_.first())) sums_ = 0;
    tiling.sums_in_machine = sums_ > 0;
    for (size_t i = 0; i < operands_.size(); ++i) operands_[i].placement = place(i, tiling.flat);
    tile_ = Shape(extents_.size(), 1);
    for (int64_t axis : tile_axes()) tile_[axis] = extents_[axis];
    if (tiling.flat)
      size_flat_tile(tiling);
    else
      size_tile_of_rows();
    order_axes(tiling);
    return tiling;
  }

 private:
  int64_t length(const Side& side) const { return extents_[side.first()] * side.inner; }
  int64_t rows() const { return length(rows_); }
  int64_t columns() const { return length(columns_); }
  bool is_reduced(int axis) const { return has_axis(reduced_, axis); }
  bool reduces_rows() const { return reduced_ != 0 && !is_reduced(columns_.first()); }
  bool is_reduction(size_t i) const {
    return i >= inputs_ && program_.outputs[i - inputs_].reduction != Reduction::None;
  }
  bool any_operand(Placement placement) const {
    return std::ranges::any_of(operands_, [&](const Operand& o) { return o.placement == placement; });
  }
  Axes tile_axes() const {
    Axes axes = rows_.axes;
    axes.append(columns_.axes.begin(), columns_.axes.end());
    return axes;
  }

  void widen(Side& side, int axis) const {
    if (!side.axes.empty()) side.inner = length(side);
    side.axes.insert_at(0, axis);
  }

  /// Whether some operand finds its neighbours along `axis` in the same cache lines, and nearer than along
  /// `other`.
  bool is_finer(int axis, int other) const {
    for (size_t i = 0; i < operands_.size(); ++i)
      if (const Shape& steps = operands_[i].steps;
          !is_reduction(i) && steps[axis] > 0 && steps[axis] <= kCacheLine && steps[axis] < steps[other])
        return true;
    return false;
  }

  /// For the rows: the innermost axis that is left, unless a transposed operand needs another.
  int next_axis() const {
    const Axes taken = tile_axes();
    int next = 0;
    for (int axis = static_cast<int>(extents_.size()) - 1; axis > 0; --axis)
      if (!taken.contains(axis) && (!reduces_rows() || is_reduced(axis)) && (!next || is_finer(axis, next)))
        next = axis;
    return next;
  }

  /// Short columns take in the axes before them, until one of those can give a flat tile its rows.
  void choose_columns() {
    widen(columns_, static_cast<int>(extents_.size()) - 1);
    for (int axis = columns_.first() - 1; axis > 0 && columns() < strip_; --axis) {
      const bool fills_tile = next_axis() == axis && (axis == 1 || extents_[axis] * columns() >= kSmallTile);
      if (fills_tile || is_reduced(axis) != is_reduced(columns_.first())) break;
      widen(columns_, axis);
    }
  }

  void choose_rows() {
    widen(rows_, next_axis());
    for (int axis; (axis = next_axis()) > 0; widen(rows_, axis)) {
      const bool splits_lines = rows() < kTransposedRows && is_finer(axis, columns_.first());
      // With two or three rows, laying out a periodic operand is much of a tile's work.
      const int64_t least = rows() < 4 ? 2 * kSmallTile : kSmallTile;
      if (rows() * columns() >= least && !splits_lines) break;
    }
  }

  void choose_rows_of_reduction() {
    const int before = columns_.first() - 1;
    const int64_t least_tile = columns() < kShortRow ? kSmallTile : kSmallTile / 4;
    if (before > 1 && columns() < strip_ && extents_[before] * columns() < least_tile) {
      // Kept and reduced axes alternate. Staging sorts them into rows and columns.
      widen(rows_, before);
      for (int axis = before - 1; axis > 0 && rows() * columns() < kSmallTile; --axis)
        widen(is_reduced(axis) == is_reduced(before) ? rows_ : columns_, axis);
      if (rows() > columns()) std::swap(rows_, columns_);
      return;
    }
    widen(rows_, next_axis());
    if (!reduces_rows() && !is_reduced(rows_.first()) && columns() <= kShortRow && rows() >= 4 * strip_)
      std::swap(rows_, columns_);
  }

  /// Whether an operand moves by `step` from each position along these axes to the next.
  bool moves_by(const Operand& operand, const Axes& axes, int64_t step) const {
    for (size_t i = axes.size(); i-- > 0; step *= extents_[axes[i]])
      if (extents_[axes[i]] > 1 && operand.steps[axes[i]] != step) return false;
    return true;
  }

  Placement place(size_t i, bool flat) const {
    if (is_reduction(i)) return Placement::Reduced;
    const Operand& operand = operands_[i];
    const Axes run = flat ? tile_axes() : columns_.axes;
    const bool reducer_can_read = !reduced_ || moves_by(operand, rows_.axes, operand.steps[rows_.last()]);
    if (moves_by(operand, run, operand.size) && reducer_can_read) return Placement::Direct;
    if (i < inputs_ && moves_by(operand, run, 0)) return Placement::Fixed;
    if (i < inputs_ && flat && moves_by(operand, rows_.axes, 0)) return Placement::Periodic;
    return Placement::Staged;
  }

  int64_t count_placed(Placement placement, bool flat) const {
    int64_t count = 0;
    for (size_t i = 0; i < operands_.size(); ++i) count += place(i, flat) == placement;
    return count;
  }

  /// Zero unless all reductions are float32 sums, the machine runs anyway, and no tile can write its results.
  int64_t count_machine_sums() const {
    int64_t terms = 1, sums = 0;
    for (int axis = 0; axis < extents_.size(); ++axis) terms *= is_reduced(axis) ? extents_[axis] : 1;
    for (const auto [value, reduction] : program_.outputs) {
      if (reduction == Reduction::None) continue;
      const bool adds = reduction == Reduction::Sum || reduction == Reduction::Mean;
      if (!adds || program_.code[value].dtype != DType::Float32) return 0;
      ++sums;
    }
    return program_.code.size() > 1 && terms > Reducer::kRunLength ? sums : 0;
  }

  /// The fewest rows that make up whole strips.
  int64_t rows_in_whole_strips() const { return strip_ / std::gcd(columns(), strip_); }

  int64_t count_periods() const { return count_placed(Placement::Periodic, true) + reduces_rows() * sums_; }

  /// The periods of all operands share the cache.
  int64_t longest_period() const { return count_periods() <= 2 ? 2048 : 1024; }

  bool period_is_cut_short() const {
    return count_periods() > 0 && rows_in_whole_strips() * columns() > longest_period();
  }

  /// Weighs the cycles that a row loses by itself against those that it loses in a flat tile.
  bool suits_flat_tiles() const {
    // A chain may shorten the outermost axis, and flat tiles rely on the length of their rows.
    if (rows() == 1 || columns_.first() == 1 || columns() > Reducer::kMaxColumns) return false;
    if (columns() < strip_) return true;
    constexpr int64_t kRowCycles = 10, kTailCycles = 10, kTileCycles = 100;
    int64_t strip_cycles = 10;
    for (const Instruction& instruction : program_.code) strip_cycles += 5 * cost_of(instruction.opcode);
    const int64_t spare = round_up(columns(), strip_) - columns();
    const int64_t alone = kRowCycles + (spare > 0) * kTailCycles + strip_cycles * spare / strip_;
    const int64_t copies = count_placed(Placement::Staged, true) - count_placed(Placement::Staged, false);
    const int64_t tiles_of_terms = is_reduced(rows_.first()) ? 0 : sums_;
    const int64_t in_flat_tile = (copies + tiles_of_terms) * (4 + 14 * columns() / strip_) +
                                 period_is_cut_short() * kTileCycles * columns() / longest_period();
    return in_flat_tile < alone;
  }

  int64_t tile_elements() const {
    if (only_copies(program_)) return kStreamedTile;
    if (any_operand(Placement::Staged)) return kCachedTile;
    if (sums_) return kLongestSum * strip_;
    if (!reduced_) return kStreamedTile;
    // Reductions of an input need no buffer.
    return kCachedTile * (program_.code.size() == 1 ? 4 : program_.outputs.size() == 1 ? 2 : 1);
  }

  /// Gives the tile up to `wanted` along a side, in a multiple of `unit` if one fits. Returns how many.
  int64_t cut(const Side& side, int64_t wanted, int64_t unit = 1) {
    int64_t count = std::max<int64_t>(wanted / side.inner, 1);
    if (const int64_t step = unit / std::gcd(unit, side.inner); step <= count) count -= count % step;
    tile_[side.first()] = std::min(count, extents_[side.first()]);
    return tile_[side.first()] * side.inner;
  }

  int64_t cut_rows(int64_t wanted, int64_t unit) {
    if (only_copies(program_) && !transposes()) {
      const int64_t step = std::max<int64_t>(operands_[1].steps[rows_.first()], 1);
      if (!moves_by(operands_[1], tile_axes(), operands_[1].size))
        wanted = std::min(wanted, kCachedSpan / step * rows_.inner);
    }
    if (reduced_ && !is_reduced(rows_.first())) wanted = std::min(wanted, Reducer::kMaxColumns);
    // Reducers fold as many rows at once as a vector has lanes.
    return cut(rows_, wanted, unit <= wanted ? unit : strip_ / 8);
  }

  bool transposes() const { return is_finer(rows_.last(), columns_.first()); }

  void size_flat_tile(Tiling& tiling) {
    int64_t wanted = tile_elements() / columns();
    // Each tile updates the totals of all its columns, which takes as long as several rows do.
    if (reduces_rows() && !sums_)
      wanted = std::max(wanted, program_.code.size() == 1 ? kStreamedRows : 2 * kReducedRows);
    if (transposes()) wanted = std::max(wanted, kTransposedRows);
    if (period_is_cut_short()) wanted = longest_period() / columns();
    const int64_t tile_rows = cut_rows(wanted, rows_in_whole_strips());
    tiling.period_rows = period_is_cut_short() ? tile_rows : std::min(rows_in_whole_strips(), tile_rows);

    if (!reduces_rows() || sums_ || finds_positions(program_)) return;
    constexpr int64_t kWidestBands = 256;
    const int64_t panel = strip_ / 2;
    tiling.bands = panel / std::gcd(columns(), panel);
    if (tiling.bands * columns() > kWidestBands) tiling.bands = ceil_div(2 * panel, columns());
    if (4 * tiling.bands > tile_rows) tiling.bands = 1;
  }

  void size_tile_of_rows() {
    int64_t least_rows = transposes() ? kTransposedRows : reduces_rows() ? kReducedRows : 1;
    const int64_t elements = transposes()     ? kTransposedTile
                             : least_rows > 1 ? 2 * kCachedTile
                                              : tile_elements();
    least_rows = std::max(least_rows, rows_.inner);
    const int64_t widest = std::max(elements / least_rows / strip_, int64_t{1}) * strip_;
    const int64_t even = round_up(ceil_div(columns(), ceil_div(columns(), widest)), strip_);
    const int64_t tile_columns = cut(columns_, even, even < columns() ? strip_ : 1);
    const bool streams =
        reduces_rows() && (program_.code.size() == 1 || sums_) && !any_operand(Placement::Staged);
    cut_rows(std::max(streams ? kStreamedRows : least_rows, tile_elements() / tile_columns), strip_ / 8);
  }

  void order_axes(Tiling& tiling) const {
    const Axes in_tile = tile_axes();
    Axes order;
    for (int axis = 0; axis < extents_.size(); ++axis)
      if (!in_tile.contains(axis) && (axis > 0 || is_reduced(0))) order.push_back(axis);
    order.append(in_tile.begin(), in_tile.end());
    const auto kept = [&](int64_t axis) { return !is_reduced(axis); };
    tiling.kept_axes =
        static_cast<int>(std::stable_partition(order.begin(), order.end(), kept) - order.begin());

    const auto reordered = [&](const Shape& values) {
      Shape result;
      for (int64_t axis : order) result.push_back(values[axis]);
      return result;
    };
    const auto position = [&](int64_t axis) {
      return static_cast<int>(std::ranges::find(order, axis) - order.begin());
    };
    tiling.extents = reordered(extents_);
    tiling.tile = reordered(tile_);
    tiling.rows = rows_, tiling.columns = columns_;
    for (Side* side : {&tiling.rows, &tiling.columns})
      for (int64_t& axis : side->axes) axis = position(axis);
    tiling.leading_axis = position(1);
    tiling.operands = operands_;
    for (Operand& operand : tiling.operands) operand.steps = reordered(operand.steps);
  }

  const Program& program_;
  const int64_t strip_;
  const size_t inputs_;
  std::vector<Operand> operands_;
  /// The leading axis of one element supplies the rows of a loop that has none.
  Shape extents_{1}, tile_;
  AxisMask reduced_;
  Side rows_, columns_;
  int64_t sums_ = 0;  ///< Those that the machine takes.
};

}  // namespace

int cost_of(Opcode opcode) {
#define FUSELET_COST(Name, formula, count, cost, types) cost,
  constexpr int kCosts[] = {0, 0, 0, 2, 4, FUSELET_FORMULAS(FUSELET_COST)};
#undef FUSELET_COST
  return kCosts[static_cast<int>(opcode)];
}

bool reduces(const Program& program) {
  return std::ranges::any_of(program.outputs, [](const Output& o) { return o.reduction != Reduction::None; });
}

bool only_copies(const Program& program) {
  return program.code.size() == 1 && program.code[0].opcode == Opcode::Load && program.outputs.size() == 1 &&
         !reduces(program);
}

bool finds_positions(const Program& program) {
  return std::ranges::any_of(program.outputs, [](const Output& o) { return is_position(o.reduction); });
}

std::vector<int64_t> value_sizes(const Program& program, const Loop& loop) {
  std::vector<int64_t> sizes(loop.inputs.size(), 1);
  for (const Instruction& instruction : program.code)
    if (instruction.opcode == Opcode::Load) sizes[instruction.immediate] = size_of(instruction.dtype);
  for (const Output& output : program.outputs) sizes.push_back(size_of(program.code[output.value].dtype));
  return sizes;
}

Tiling choose_tiling(const Program& program, const Loop& loop, int strip) {
  return Chooser(program, loop, strip).choose();
}

}  // namespace fl::cpu
