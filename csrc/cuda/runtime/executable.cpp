#include "cuda/runtime/executable.h"

#include <algorithm>
#include <optional>
#include <set>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/launcher.h"

namespace fl::cuda {
namespace {

/// A slot outside the arena that a library reads or writes. A graph holds its address, unless it is staged.
struct LibrarySlot {
  SlotId id;
  std::byte* address = nullptr;
  bool staged = false;
  int64_t steady_runs = 0;
  /// Staging ends after this many steady runs. It doubles each time, which keeps captures rare.
  int64_t patience = 4;

  /// Returns whether a graph must be captured anew.
  bool observe(std::byte* current) {
    const bool moved = address && address != current, was_staged = staged;
    address = current;
    steady_runs = moved ? 0 : steady_runs + 1;
    if (moved) staged = true;
    if (staged && steady_runs >= patience) {
      staged = false;
      patience *= 2;
    }
    return staged != was_staged;
  }
};

class Replay {
 public:
  Replay(Context& context, const Plan& plan, std::vector<Commands> steps, Capture capture)
      : context_(context),
        plan_(plan),
        steps_(std::move(steps)),
        captures_(context.uses_graphs && capture == Capture::OnSecondRun) {
    schedule_ = make_schedule(context, plan, steps_, Mode::Plain);
    for (const Task& task : schedule_.tasks)
      for (Operand operand : task.operands)
        if (task.library && operand.kind == Operand::Kind::Slot && !is_fixed(plan, operand.value))
          library_slots_.push_back({static_cast<SlotId>(operand.value)});
  }

  void run(const Launch& launch) {
    if (schedule_.tasks.empty()) return;
    for (LibrarySlot& slot : library_slots_)
      if (slot.observe(launch.addresses[slot.id])) is_scheduled_ = false;
    // A graph is no faster than a single launch.
    if (!std::exchange(has_run_, true) || !captures_ || schedule_.tasks.size() == 1) {
      context_.reserve_workspace(schedule_.workspace_bytes);
      return Launcher(context_, schedule_, launch).run_plainly();
    }
    if (!is_scheduled_) schedule_graph();
    context_.reserve_workspace(schedule_.workspace_bytes);
    Launcher launcher(context_, schedule_, launch);
    const std::pair bases{launch.arena, context_.workspace};
    if (!graph_ || bases != captured_bases_) {
      graph_ = launcher.capture();
      captured_bases_ = bases;
    }
    launcher.replay(*graph_);
  }

 private:
  void schedule_graph() {
    std::vector<SlotId> staged;
    for (const LibrarySlot& slot : library_slots_)
      if (slot.staged) staged.push_back(slot.id);
    Schedule schedule = make_schedule(context_, plan_, steps_, Mode::Graph, staged);
    for (const Task& task : schedule.tasks) kernels_.insert(task.kernel);
    graph_.reset();
    schedule_ = std::move(schedule);
    is_scheduled_ = true;
  }

  Context& context_;
  const Plan& plan_;
  std::vector<Commands> steps_;
  const bool captures_;
  Schedule schedule_;
  std::set<std::shared_ptr<LoadedKernel>> kernels_;  ///< Also those of earlier graphs, which may be queued.
  std::vector<LibrarySlot> library_slots_;
  bool has_run_ = false, is_scheduled_ = false;
  std::optional<Graph> graph_;
  std::pair<std::byte*, std::byte*> captured_bases_;  ///< Of the arena and the workspace.
};

/// Keeps the context current whenever the replay touches the driver.
class GpuExecutable : public Executable {
 public:
  GpuExecutable(Context& context, std::unique_ptr<Replay> replay)
      : context_(context), replay_(std::move(replay)) {}

  ~GpuExecutable() override {
    try {
      const CurrentContext current(context_.handle);
      context_.synchronize();
      replay_.reset();
    } catch (const Error&) {
      // After a fork or a fault the driver can free nothing.
      static_cast<void>(replay_.release());
    }
  }

  void run(const Launch& launch) override {
    const CurrentContext current(context_.handle);
    replay_->run(launch);
  }

 private:
  Context& context_;
  std::unique_ptr<Replay> replay_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(Context& context, const Plan& plan, std::vector<Commands> steps,
                                            Capture capture) {
  return std::make_unique<GpuExecutable>(context,
                                         std::make_unique<Replay>(context, plan, std::move(steps), capture));
}

}  // namespace fl::cuda
