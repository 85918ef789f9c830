#pragma once

#include <memory>

#include "cuda/runtime/schedule.h"
#include "graph/backend.h"

namespace fl::cuda {

using Graph = std::unique_ptr<CUgraphExec_st, decltype(&cuGraphExecDestroy)>;

/// Queues a schedule with the addresses and arguments of one launch. The context must be current.
class Launcher {
 public:
  Launcher(Context& context, const Schedule& schedule, const Launch& launch)
      : context_(context), schedule_(schedule), launch_(launch) {}

  void run_plainly();
  /// Queues nothing.
  Graph capture();
  void replay(const Graph& graph);

 private:
  uint64_t value_of(Operand operand) const;
  int cell_of(Operand operand) const;
  void queue(const Task& task, CUstream stream, bool starts_early) const;
  void queue_captured() const;
  /// Writes the argument block to the ring, and calls `fetch` to queue what reads it.
  template <class Fetch>
  void send_arguments(Fetch fetch);

  Context& context_;
  const Schedule& schedule_;
  const Launch& launch_;
};

}  // namespace fl::cuda
