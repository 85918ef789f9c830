#include "cpu/map/tiling.h"

#include <algorithm>
#include <numeric>

namespace fl::cpu {
namespace {

/// Tile sizes in elements, for a tile that is copied, or read again by a reduction, and for one that is not.
constexpr int64_t kCachedTile = 2048, kStreamedTile = 8192;
/// A tile below this size costs more to set up than to run.
constexpr int64_t kTinyTile = 256;
/// The bytes that a tile may straddle, if later tiles fill its gaps.
constexpr int64_t kCachedSpan = 32 << 10;
constexpr int64_t kShortRow = 16;
/// Rows in a tile that is transposed, which fill a cache line, and in one whose rows are reduced.
constexpr int64_t kTransposedRows = 16, kReducedRows = 4;
/// Rows in a tile that is reduced where it lies, and need not fit the cache.
constexpr int64_t kStreamedRows = 32;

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
        reduced_(loop.reduced << 1),
        column_(static_cast<int>(loop.extents.size())) {
    extents_.append(loop.extents.begin(), loop.extents.end());
    if (reduces(program) && reduced_ == 0) reduced_ = 1;
    row_ = choose_row_axis();
    // Folding the lanes of each short row costs more than transposing, which puts a row in each lane.
    if (has_axis(reduced_, column_) && !has_axis(reduced_, row_) && columns() <= kShortRow &&
        rows() >= kTinyTile)
      std::swap(row_, column_);
  }

  Tiling choose() {
    Tiling tiling{};
    tiling.flat = suits_flat_tiles();
    for (size_t i = 0; i < operands_.size(); ++i) operands_[i].placement = place(i, tiling.flat);
    tile_ = Shape(extents_.size(), 1);
    if (tiling.flat)
      size_flat_tile(tiling);
    else
      size_tile_of_rows();
    if (skips_axes()) tile_[row_] = std::min(tile_[row_], rows_that_stay_cached(tiling.period_rows));
    order_axes(tiling);
    return tiling;
  }

 private:
  int64_t rows() const { return extents_[row_]; }
  int64_t columns() const { return extents_[column_]; }
  bool reduces_rows() const { return reduced_ != 0 && !has_axis(reduced_, column_); }
  bool is_reduction(size_t i) const {
    return i >= inputs_ && program_.outputs[i - inputs_].reduction != Reduction::None;
  }
  bool runs_along(size_t i, int axis) const {
    return !is_reduction(i) && operands_[i].steps[axis] == operands_[i].size;
  }
  bool any_operand(Placement placement) const {
    return std::ranges::any_of(operands_, [&](const Operand& o) { return o.placement == placement; });
  }

  /// The axis along which some operand is contiguous, if it strides along the columns.
  int transposed_axis() const {
    for (size_t i = 0; i < operands_.size(); ++i)
      for (int axis = 1; axis < extents_.size(); ++axis)
        if (runs_along(i, axis) && operands_[i].steps[column_] > operands_[i].size) return axis;
    return -1;
  }

  int choose_row_axis() const {
    const auto allowed = [&](int axis) { return !reduces_rows() || has_axis(reduced_, axis); };
    int row = transposed_axis();
    if (row < 0 || !allowed(row)) row = column_ - 1;
    while (!allowed(row)) --row;
    for (int axis = column_ - 1; axis > 0; --axis)
      if (allowed(axis) && extents_[row] * columns() < kTinyTile && extents_[axis] > extents_[row])
        row = axis;
    return row;
  }

  Placement place(size_t i, bool flat) const {
    if (is_reduction(i)) return Placement::Reduced;
    const Operand& operand = operands_[i];
    const int64_t row_step = operand.steps[row_], column_step = operand.steps[column_];
    const bool one_row = !flat || rows() == 1;
    const bool dense_rows = columns() == 1 || column_step == operand.size;
    if (dense_rows && (one_row || row_step == columns() * operand.size)) return Placement::Direct;
    if (i < inputs_ && column_step == 0 && (one_row || row_step == 0)) return Placement::Fixed;
    if (i < inputs_ && !one_row && row_step == 0) return Placement::Periodic;
    return Placement::Staged;
  }

  /// The fewest rows that make up whole strips.
  int64_t rows_in_whole_strips() const { return strip_ / std::gcd(columns(), strip_); }

  /// The periods of all operands share the cache.
  int64_t longest_period() const {
    const auto repeats = [&](const Operand& operand) {
      return operand.steps[row_] == 0 && operand.steps[column_] != 0;
    };
    return std::count_if(operands_.begin(), operands_.begin() + inputs_, repeats) <= 2 ? 2048 : 1024;
  }

  bool suits_flat_tiles() const {
    // A chain may shorten the outermost axis, and flat tiles rely on the length of their rows.
    if (rows() == 1 || column_ == 1 || columns() > Reducer::kMaxColumns) return false;
    if (columns() < (columns() % strip_ == 0 ? 4 : 6) * strip_) return true;
    // Rows this long can be run one by one, which is better than copying.
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Placement placement = place(i, true);
      if (placement == Placement::Staged) return false;
      if (placement == Placement::Periodic && rows_in_whole_strips() * columns() > longest_period())
        return false;
    }
    return true;
  }

  /// Whether short axes lie between the rows and the columns. The walk then visits those first, while the
  /// memory between a tile's rows is in the cache.
  bool skips_axes() const { return !reduced_ && row_ < column_ - 1 && row_ != transposed_axis(); }

  int64_t rows_that_stay_cached(int64_t period_rows) const {
    int64_t widest = 1;
    for (const Operand& operand : operands_) widest = std::max(widest, operand.steps[row_]);
    const int64_t rows = std::max(kCachedSpan / widest, ceil_div(kTinyTile, columns()));
    return round_up(rows, std::max<int64_t>(period_rows, 1));
  }

  int64_t tile_elements() const {
    if (any_operand(Placement::Staged)) return kCachedTile;
    if (!reduced_) return kStreamedTile;
    // A lone reduction of an input reads it once, and needs no buffer.
    return kCachedTile * (program_.code.size() == 1 ? 2 : 1) * (program_.outputs.size() == 1 ? 2 : 1);
  }

  void size_flat_tile(Tiling& tiling) {
    int64_t tile_rows = tile_elements() / columns();
    // Each tile updates the totals of all its columns, which takes as long as several rows do.
    if (reduces_rows())
      tile_rows = std::max(tile_rows, program_.code.size() == 1 ? kStreamedRows : 2 * kReducedRows);
    const int64_t whole = rows_in_whole_strips();
    tiling.period_rows = whole;
    if (whole * columns() > longest_period() && any_operand(Placement::Periodic))
      tile_rows = tiling.period_rows = longest_period() / columns();
    else if (whole <= tile_rows)
      tile_rows -= tile_rows % whole;
    tile_[row_] = std::min(tile_rows, rows());
    tile_[column_] = columns();
    tiling.period_rows = std::min(tiling.period_rows, tile_[row_]);

    if (!reduces_rows() || finds_positions(program_)) return;
    const int64_t panel = strip_ / 2;
    tiling.bands = panel / std::gcd(columns(), panel);
    if (tiling.bands * columns() > kTinyTile) tiling.bands = ceil_div(2 * panel, columns());
    if (4 * tiling.bands > tile_[row_]) tiling.bands = 1;
  }

  void size_tile_of_rows() {
    const int64_t least_rows = row_ == transposed_axis() ? kTransposedRows
                               : reduces_rows()          ? kReducedRows
                                                         : 1;
    const int64_t elements = least_rows > 1 ? 2 * kCachedTile : tile_elements();
    const int64_t pieces = ceil_div(columns(), elements / least_rows);
    tile_[column_] = std::min(columns(), round_up(ceil_div(columns(), pieces), strip_));
    const bool streams = reduces_rows() && program_.code.size() == 1 && !any_operand(Placement::Staged);
    tile_[row_] =
        std::min(rows(), std::max(streams ? kStreamedRows : least_rows, tile_elements() / tile_[column_]));
  }

  void order_axes(Tiling& tiling) const {
    Axes order;
    for (int axis = 0; axis < extents_.size(); ++axis)
      if (axis != row_ && axis != column_ && (axis > 0 || has_axis(reduced_, 0))) order.push_back(axis);
    order.push_back(row_);
    order.push_back(column_);
    if (skips_axes()) std::ranges::sort(order);
    const auto kept = [&](int64_t axis) { return !has_axis(reduced_, axis); };
    tiling.kept_axes =
        static_cast<int>(std::stable_partition(order.begin(), order.end(), kept) - order.begin());

    const auto reordered = [&](const Shape& values) {
      Shape result;
      for (int64_t axis : order) result.push_back(values[axis]);
      return result;
    };
    const auto position = [&](int axis) {
      return static_cast<int>(std::ranges::find(order, axis) - order.begin());
    };
    tiling.extents = reordered(extents_);
    tiling.tile = reordered(tile_);
    tiling.row_axis = position(row_);
    tiling.column_axis = position(column_);
    tiling.leading_axis = position(1);
    tiling.operands = operands_;
    for (Operand& operand : tiling.operands) {
      for (int64_t axis : order)
        if (tile_[axis] < extents_[axis]) operand.tile_step = tile_[axis] * operand.steps[axis];
      operand.row_step = operand.steps[row_];
      operand.column_step = operand.steps[column_];
      operand.steps = reordered(operand.steps);
    }
  }

  const Program& program_;
  const int64_t strip_;
  const size_t inputs_;
  std::vector<Operand> operands_;
  /// The leading axis of one element supplies the rows of a loop that has none.
  Shape extents_{1}, tile_;
  AxisMask reduced_;
  int column_, row_;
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
