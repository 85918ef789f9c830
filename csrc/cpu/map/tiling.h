// How a loop is cut into tiles that fit the L1 cache, and how each operand reaches the map machine.
#pragma once

#include <vector>

#include "cpu/map/routines.h"

namespace fl::cpu {

/// A run is what the machine covers in one go: a whole tile if the tiling is flat, and otherwise a row of it.
enum class Placement : uint8_t {
  Fixed,     ///< An input that is the same all through a run. One strip is filled with it.
  Periodic,  ///< An input that is the same in each row of a flat tile. One period is filled with it.
  Direct,    ///< Contiguous through a run, and used where it lies.
  Staged,    ///< Passes through a dense copy of the tile.
  Reduced,   ///< An output that reduces. Its buffer takes partial sums, or values that no other operand has.
};

struct Operand {
  SlotId slot;
  int64_t size;  ///< Of a value in the program.
  Shape steps;   ///< In bytes, for each axis of the tiling.
  Placement placement;
};

/// A tile is a matrix. Its rows, and its columns, count through some axes, of which it may cut only the
/// first.
struct Side {
  Axes axes;
  int64_t inner = 1;  ///< The product of the extents of all but the first.

  int first() const { return static_cast<int>(axes[0]); }
  int last() const { return static_cast<int>(axes.back()); }
};

struct Tiling {
  Shape extents, tile;  ///< For the loop's axes in the order of the walk, which puts the reduced ones last.
  int kept_axes;
  Side rows, columns;  ///< The axes of each are all kept or all reduced.
  int leading_axis;    ///< The loop's outermost.

  bool flat;                ///< Tiles span whole rows, which the machine runs through without a break.
  int64_t period_rows = 1;  ///< Rows in a period, if the tiling is flat.
  /// When rows are reduced, this many of them are taken as one, to fill vectors. Their totals are merged
  /// last.
  int64_t bands = 1;
  /// The machine adds each reduced value to a partial sum, so no tile of such values is written and read
  /// back. If columns are kept, a row or a period has a sum for each element. Otherwise each total has a
  /// vector.
  bool sums_in_machine;
  std::vector<Operand> operands;  ///< The inputs, and then the outputs.

  bool keeps(int axis) const { return axis < kept_axes; }
  bool keeps(const Side& side) const { return keeps(side.first()); }
  int64_t length(const Side& side) const { return tile[side.first()] * side.inner; }
  int64_t tile_elements() const { return length(rows) * length(columns); }
  int64_t period_elements() const { return period_rows * length(columns); }
  bool sums_columns() const { return sums_in_machine && keeps(columns); }
};

/// In units of one addition.
int cost_of(Opcode opcode);
bool reduces(const Program& program);
bool only_copies(const Program& program);
/// Whether it has an ArgMax or ArgMin.
bool finds_positions(const Program& program);
/// The bytes in a value of each input, and then of each output.
std::vector<int64_t> value_sizes(const Program& program, const Loop& loop);

Tiling choose_tiling(const Program& program, const Loop& loop, int strip);

}  // namespace fl::cpu
