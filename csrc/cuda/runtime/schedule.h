// A plan's commands with their kernels loaded, their scratch memory placed and their order loosened.
#pragma once

#include <memory>
#include <vector>

#include "cuda/commands.h"
#include "cuda/runtime/context.h"

namespace fl::cuda {

/// One command. Its workspaces, counters and tables are offsets into the context's.
struct Task {
  std::vector<Operand> operands;
  std::shared_ptr<LoadedKernel> kernel;  ///< Null for a library call.
  Grid grid;
  int threads = 0;
  LibraryFunction library;
  std::vector<int> after;     ///< The earlier tasks that it waits for, in a graph.
  bool starts_early = false;  ///< In a graph, its blocks are placed while its predecessors still run.
};

enum class Mode {
  Plain,  ///< Operands are passed with each launch.
  Graph,  ///< Operands that may change between launches come from the argument block.
};

struct Schedule {
  std::vector<Task> tasks;
  /// What each launch writes to the argument block. If there is anything, the first task fetches it, and the
  /// first word is the fetch's own.
  std::vector<Operand> block;
  /// For a graph: where the block has each slot and each argument, and the serial. 0 where it does not.
  std::vector<int> slot_cells, argument_cells;
  int serial_cell = 0;
  int64_t workspace_bytes = 0;
};

/// Whether the slot keeps its address for as long as the arena does.
bool is_fixed(const Plan& plan, SlotId slot);

/// A library cannot read its addresses from the argument block, so the slots in `staged` reach it through a
/// copy in the workspace.
Schedule make_schedule(Context& context, const Plan& plan, std::vector<Commands> steps, Mode mode,
                       const std::vector<SlotId>& staged = {});

}  // namespace fl::cuda
