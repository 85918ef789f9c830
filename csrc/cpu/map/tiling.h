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
  Reduced,   ///< An output that reduces. Its values go to a dense tile, unless another operand has them.
};

struct Operand {
  SlotId slot;
  int64_t size;  ///< Of a value in the program.
  Shape steps;   ///< In bytes, for each axis of the tiling.
  Placement placement;
  int64_t row_step = 0, column_step = 0;  ///< Those of the steps that a tile spans.
  int64_t tile_step = 0;                  ///< From most tiles to the next.
};

struct Tiling {
  /// The loop's axes in the order of the walk, which puts the reduced ones last. A tile spans two of them.
  Shape extents, tile;
  int kept_axes;
  int row_axis, column_axis;
  int leading_axis;  ///< The loop's outermost.

  bool flat;            ///< Tiles span whole rows, which the machine runs through without a break.
  int64_t period_rows;  ///< Rows in a period, if the tiling is flat.
  /// When rows are reduced, this many of them are taken as one, to fill vectors. Their totals are merged
  /// last.
  int64_t bands = 1;
  std::vector<Operand> operands;  ///< The inputs, and then the outputs.

  bool keeps(int axis) const { return axis < kept_axes; }
  int64_t tile_elements() const { return tile[row_axis] * tile[column_axis]; }
  int64_t period_elements() const { return period_rows * tile[column_axis]; }
};

/// In units of one addition.
int cost_of(Opcode opcode);
bool reduces(const Program& program);
/// Whether it has an ArgMax or ArgMin.
bool finds_positions(const Program& program);
/// The bytes in a value of each input, and then of each output.
std::vector<int64_t> value_sizes(const Program& program, const Loop& loop);

Tiling choose_tiling(const Program& program, const Loop& loop, int strip);

}  // namespace fl::cpu
