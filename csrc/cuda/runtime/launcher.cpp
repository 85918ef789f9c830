#include "cuda/runtime/launcher.h"

#include <algorithm>

#include "cuda/runtime/driver.h"

namespace fl::cuda {

uint64_t Launcher::value_of(Operand operand) const {
  using enum Operand::Kind;
  switch (operand.kind) {
    case Constant: break;
    case Slot: return device_pointer(launch_.addresses[operand.value]);
    case Argument: return std::bit_cast<uint64_t>(launch_.arguments[operand.value]);
    case Workspace: return device_pointer(context_.workspace) + operand.value;
    case Counters: return device_pointer(context_.counters) + operand.value * sizeof(unsigned);
    case Table: return device_pointer(context_.argument_block) + operand.value * sizeof(uint64_t);
    case Status: return device_pointer(context_.status);
    case Serial: return launch_.serial;
  }
  return operand.value;
}

int Launcher::cell_of(Operand operand) const {
  if (operand.kind == Operand::Kind::Slot) return schedule_.slot_cells[operand.value];
  if (operand.kind == Operand::Kind::Argument) return schedule_.argument_cells[operand.value];
  return operand.kind == Operand::Kind::Serial ? schedule_.serial_cell : 0;
}

void Launcher::queue(const Task& task, CUstream stream, bool starts_early) const {
  if (!task.kernel) {
    std::vector<void*> addresses;
    for (Operand operand : task.operands) addresses.push_back(reinterpret_cast<void*>(value_of(operand)));
    return task.library(stream, addresses);
  }
  std::vector<std::array<uint64_t, 2>> parameters;  // As `Parameter` in the prelude.
  for (Operand operand : task.operands) {
    const int cell = cell_of(operand);
    parameters.push_back({value_of(operand), cell ? value_of({Operand::Kind::Table, cell}) : 0});
  }
  CUlaunchAttribute early{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  const Grid& grid = task.grid;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(grid.x),
                              .gridDimY = static_cast<unsigned>(grid.y),
                              .gridDimZ = static_cast<unsigned>(grid.z),
                              .blockDimX = static_cast<unsigned>(task.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(grid.shared_bytes),
                              .hStream = stream,
                              .attrs = &early,
                              .numAttrs = starts_early};
  void* only_parameter = parameters.data();
  FUSELET_DRIVER(cuLaunchKernelEx, &config, task.kernel->function(), &only_parameter, nullptr);
}

template <class Fetch>
void Launcher::send_arguments(Fetch fetch) {
  if (schedule_.block.empty()) return fetch();
  PinnedRing& ring = context_.argument_ring;
  const int64_t bytes = schedule_.block.size() * sizeof(uint64_t);
  auto* words = reinterpret_cast<uint64_t*>(ring.head());
  std::ranges::transform(schedule_.block, words, [&](Operand operand) { return value_of(operand); });
  words[0] = device_pointer(ring.head_after(bytes));
  fetch();
  ring.advance(bytes);
}

void Launcher::run_plainly() {
  const std::span tasks = schedule_.tasks;
  send_arguments([&] { queue(tasks.front(), context_.stream, false); });
  for (const Task& task : tasks.subspan(1)) queue(task, context_.stream, false);
}

void Launcher::queue_captured() const {
  const CUstream stream = context_.capture_stream;
  std::vector<std::vector<CUgraphNode>> tails;  // The last nodes of each task.
  for (const Task& task : schedule_.tasks) {
    std::vector<CUgraphNode> before;
    for (int earlier : task.after) before.insert(before.end(), tails[earlier].begin(), tails[earlier].end());
    FUSELET_DRIVER(cuStreamUpdateCaptureDependencies, stream, before.data(), nullptr, before.size(),
                   CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    queue(task, stream, task.starts_early);

    CUstreamCaptureStatus capturing;
    const CUgraphNode* nodes;
    const CUgraphEdgeData* edges;
    size_t count;
    FUSELET_DRIVER(cuStreamGetCaptureInfo, stream, &capturing, nullptr, nullptr, &nodes, &edges, &count);
    tails.emplace_back(nodes, nodes + count);
  }
  // A capture can end only when its stream depends on every leaf.
  for (std::vector<CUgraphNode>& nodes : tails)
    FUSELET_DRIVER(cuStreamUpdateCaptureDependencies, stream, nodes.data(), nullptr, nodes.size(),
                   CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
}

Graph Launcher::capture() {
  const std::lock_guard lock(context_.capture_mutex);
  FUSELET_DRIVER(cuStreamBeginCapture, context_.capture_stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  std::exception_ptr error;
  try {
    queue_captured();
  } catch (...) {
    error = std::current_exception();
  }
  CUgraph captured = nullptr;
  const CUresult ended = FUSELET_IMPORT(Driver, cuStreamEndCapture)(context_.capture_stream, &captured);
  const std::unique_ptr<CUgraph_st, decltype(&cuGraphDestroy)> owner(captured,
                                                                     FUSELET_IMPORT(Driver, cuGraphDestroy));
  if (error) std::rethrow_exception(error);
  check(ended, "cuStreamEndCapture");
  CUgraphExec graph;
  FUSELET_DRIVER(cuGraphInstantiate, &graph, captured, 0);
  ++context_.graphs_captured;
  return {graph, FUSELET_IMPORT(Driver, cuGraphExecDestroy)};
}

void Launcher::replay(const Graph& graph) {
  send_arguments([&] { FUSELET_DRIVER(cuGraphLaunch, graph.get(), context_.stream); });
  ++context_.graphs_launched;
}

}  // namespace fl::cuda
