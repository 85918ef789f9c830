// Runs a map's loop, tile by tile, on one thread.
#pragma once

#include "cpu/kernel.h"
#include "cpu/map/assembler.h"
#include "cpu/map/mover.h"
#include "cpu/threads.h"

namespace fl::cpu {

/// A group is the tiles that differ only along reduced axes, and so add to the same totals. They are
/// consecutive in the walk.
struct TileCounts {
  int64_t groups = 1, in_group = 1;
};

struct CompiledLoop {
  /// Only a copy `streams`.
  CompiledLoop(const Program& program, const Loop& loop, const MapRoutines& routines, bool streams = false);

  /// For the first `leading_extent` indices of the loop's outermost axis.
  TileCounts count_tiles(int64_t leading_extent) const;
  int64_t leading_extent() const { return tiling.extents[tiling.leading_axis]; }
  int64_t pointers() const { return round_up(assembly.buffers.size(), Sweep::kPadding); }

  const MapRoutines& routines;
  Tiling tiling;
  Assembly assembly;
  /// For each operand that is staged or periodic. A loop that only copies has one, from slot to slot.
  std::vector<Mover> movers;
  /// For each run of a tile, the bytes from the first run: to where the machine finds each operand, and to
  /// the source of each that is filled.
  std::vector<int64_t> run_offsets, fill_offsets;
  Values partial_sums;
  int inputs;
  bool only_copies, streams;
  bool refills_runs;        ///< Whether a filled operand differs between the runs of a tile.
  bool needs_totals;        ///< Whether it has reductions that a tile cannot write at once.
  int64_t cycles;           ///< A rough estimate for the whole loop.
  int64_t totals_capacity;  ///< For each reduction.
  int64_t totals_bytes;     ///< For all the reductions of one group.
  int64_t scratch_bytes;    ///< For one walker.

 private:
  CompiledLoop(const Program& program, bool squares, const Loop& loop, const MapRoutines& routines,
               bool streams);
};

class Walker {
 public:
  /// Covers the first `leading_extent` indices of the outermost axis, starting at tile `first_tile`.
  Walker(const CompiledLoop& loop, const Frame& frame, std::byte* scratch, int64_t leading_extent,
         int64_t first_tile);
  ~Walker();

  /// Runs whole groups and writes their results.
  void run_groups(int64_t groups, int64_t tiles_in_group);

  /// The parts of `run_groups`, for a group that several walkers share.
  void clear(std::byte* totals) const;
  void run_tiles(int64_t tiles, std::byte* totals);
  void merge(std::byte* totals, std::byte* others) const;
  /// Writes the results of the current tile's group.
  void write(std::byte* totals) const;
  void advance();

 private:
  int64_t span(int axis) const { return std::min(tiling_.tile[axis], extents_[axis] - position_[axis]); }
  std::byte* buffer(int pointer) const { return buffers_ + loop_.assembly.buffers[pointer]; }
  Totals totals_of(std::byte* totals, size_t reduction) const;
  int64_t length(const Side& side) const { return span(side.first()) * side.inner; }

  void fill_scalars(const Argument* arguments) const;
  void run_tile(std::byte* totals);
  void run_machine(Spans spans);
  void refill(int run, Spans spans);
  void run_section(Section section, int begin, int end) const;
  void run_rest_in_buffers(const int64_t* offsets, int whole, int rest);
  void reduce(std::byte* totals, bool from_inputs) const;
  void add_partial_sums(std::byte* totals);
  void clear_partial_sums();

  const CompiledLoop& loop_;
  const Tiling& tiling_;
  const int operands_;
  const int period_;  ///< Zero if no operand is periodic.
  Shape extents_, position_;
  Spans spans_{};                   ///< Of the current tile.
  int64_t rows_ = 0, columns_ = 0;  ///< Likewise.
  int64_t tiles_run_ = 0;
  int64_t terms_ = 0;  ///< The rows that are in the partial sums.
  bool hoisted_ = false;
  bool may_repeat_;  ///< Whether elements can be run twice, since no output lies on an input.

  std::byte* buffers_;
  std::byte* own_totals_;
  std::byte** pointers_;   ///< The machine's table.
  std::byte** addresses_;  ///< For each operand, the current tile's first element in its slot.
  std::byte** origins_;    ///< For each operand, where the machine finds the first run of the tile.
  std::byte**
      filled_from_;  ///< For each input that is filled or staged, the address that its buffer reflects.
};

}  // namespace fl::cpu
