#include "cuda/runtime/schedule.h"

#include <algorithm>
#include <numeric>

#include "cuda/runtime/dependencies.h"
#include "cuda/runtime/driver.h"

namespace fl::cuda {
namespace {

constexpr int kTransferThreads = 256;
constexpr int kEarlyStartArchitecture = 90, kUrgentSlack = 1;
/// Steps get workspaces of their own, so that they can overlap, until this much is taken.
constexpr int64_t kSpreadWorkspaceBytes = 128 << 20;

// Memories that are not a slot's own.
enum : int { kArena = -1, kWorkspace = -2, kCounters = -3, kStatus = -4, kArgumentBlock = -5 };

Range range_of(const Plan& plan, SlotId id) {
  const Slot& slot = plan.slots[id];
  if (slot.kind == Slot::Kind::Arena) return {kArena, slot.offset, slot.offset + slot.bytes};
  if (slot.kind != Slot::Kind::Part) return {id, 0, slot.bytes};
  const Range parent = range_of(plan, slot.parent);
  // The range of a part that moves is all that it can reach, so nothing lies at a known offset in it.
  if (slot.start >= 0 || parent.end - parent.begin != plan.slots[slot.parent].bytes) return parent;
  return {parent.memory, parent.begin + slot.offset, parent.begin + slot.offset + slot.bytes};
}

KernelLaunch copy_launch(const Slot& slot, Operand to, Operand from) {
  const int64_t pack = std::gcd(std::gcd(slot.bytes, slot.alignment), 16), count = slot.bytes / pack;
  return {{"cuda/kernels/transfer.cuh", instance("copy_packs", pack), kTransferThreads},
          {ceil_div(count, kTransferThreads)},
          {to, from, integer(count)}};
}

void stage(Commands& step, const SlotUse& use, const std::vector<SlotId>& staged) {
  for (Command& command : std::exchange(step.list, {})) {
    std::vector<Command> afterwards;
    if (auto* call = std::get_if<LibraryCall>(&command)) {
      for (Operand& operand : call->operands) {
        if (operand.kind != Operand::Kind::Slot || !std::ranges::count(staged, operand.value)) continue;
        const Slot& slot = step.plan.slots[operand.value];
        const Operand copy = step.workspace(slot.bytes);
        if (std::ranges::count(use.reads, operand.value))
          step.list.push_back(copy_launch(slot, copy, operand));
        if (std::ranges::count(use.writes, operand.value))
          afterwards.push_back(copy_launch(slot, operand, copy));
        operand = copy;
      }
    }
    step.list.push_back(std::move(command));
    step.list.insert(step.list.end(), afterwards.begin(), afterwards.end());
  }
}

/// Hands out consecutive ranges, and starts again from the front when the next would pass the limit.
struct Rotation {
  int memory;
  int64_t limit, next = 0, peak = 0;

  Range take(int64_t size) {
    if (next + size > limit) next = 0;
    next += size;
    peak = std::max(peak, next);
    return {memory, next - size, next};
  }
};

class Builder {
 public:
  Builder(Context& context, const Plan& plan, Mode mode) : context_(context), plan_(plan), mode_(mode) {
    schedule_.block = {integer(0)};
    schedule_.slot_cells.resize(plan.slots.size());
    schedule_.argument_cells.resize(plan.argument_count);
  }

  void add_step(Commands& step, const SlotUse& use, bool commits) {
    if (step.list.empty()) return;
    require(step.counter_count <= kCounterCapacity, "a step needs ", step.counter_count, " counters");
    const Range workspace = workspace_.take(step.workspace_bytes),
                counters = counters_.take(step.counter_count);
    const int64_t table = std::ssize(schedule_.block);
    schedule_.block.insert(schedule_.block.end(), step.table_entries.begin(), step.table_entries.end());

    for (Command& command : step.list) {
      auto* launch = std::get_if<KernelLaunch>(&command);
      // Claiming all that the step touches keeps its commands in order.
      Footprint footprint = footprint_of(launch && launch->own_use ? *launch->own_use : use);
      for (const Range& scratch : {workspace, counters})
        if (scratch.end > scratch.begin) footprint.writes.push_back(scratch);
      for (Operand& operand : operands_of(command)) {
        if (operand.kind == Operand::Kind::Workspace) operand.value += workspace.begin;
        if (operand.kind == Operand::Kind::Counters) operand.value += counters.begin;
        if (operand.kind == Operand::Kind::Table) operand.value += table;
        if (operand == status()) (commits ? footprint.reads : footprint.writes).push_back({kStatus, 0, 1});
        if (mode_ == Mode::Graph && launch) give_cell(operand);
      }
      commands_.push_back(std::move(command));
      footprints_.push_back(std::move(footprint));
    }
  }

  Schedule finish() {
    add_fetch();
    std::vector<KernelSource> sources;
    for (const Command& command : commands_)
      if (const auto* launch = std::get_if<KernelLaunch>(&command))
        sources.emplace_back(launch->kernel, launch->operands.size());
    const std::vector<std::shared_ptr<LoadedKernel>> kernels = context_.kernels.get(sources);
    std::vector<std::vector<int>> after(commands_.size());
    if (mode_ == Mode::Graph) after = find_dependencies(footprints_);
    const std::vector<int> slack = find_slack(after);

    auto kernel = kernels.begin();
    for (size_t i = 0; i < commands_.size(); ++i) {
      Task& task = schedule_.tasks.emplace_back(Task{std::move(operands_of(commands_[i]))});
      task.after = std::move(after[i]);
      task.starts_early = starts_early(task, slack[i]);
      if (const auto* launch = std::get_if<KernelLaunch>(&commands_[i])) {
        task.kernel = *kernel++;
        task.grid = launch->grid;
        task.threads = launch->kernel.threads;
      } else {
        task.library = std::move(std::get<LibraryCall>(commands_[i]).function);
      }
    }
    schedule_.workspace_bytes = workspace_.peak;
    return std::move(schedule_);
  }

 private:
  /// Starting early saves a microsecond, but blocks that wait keep others from running. So it is for the
  /// tasks that hold up the graph, and a weight gradient leaves the GPU to the input gradient beside it.
  bool starts_early(const Task& task, int slack) const {
    const bool is_first = task.after.empty() || (!schedule_.block.empty() && task.after == std::vector{0});
    return context_.info.architecture >= kEarlyStartArchitecture && !is_first && slack <= kUrgentSlack;
  }

  Footprint footprint_of(const SlotUse& use) const {
    Footprint footprint{{{kArgumentBlock, 0, 1}}};
    for (SlotId id : use.reads) footprint.reads.push_back(range_of(plan_, id));
    for (SlotId id : use.writes) footprint.writes.push_back(range_of(plan_, id));
    return footprint;
  }

  void give_cell(Operand operand) {
    int* cell = nullptr;
    if (operand.kind == Operand::Kind::Serial) cell = &schedule_.serial_cell;
    if (operand.kind == Operand::Kind::Argument) cell = &schedule_.argument_cells[operand.value];
    if (operand.kind == Operand::Kind::Slot && !is_fixed(plan_, operand.value))
      cell = &schedule_.slot_cells[operand.value];
    if (!cell || *cell) return;
    *cell = std::ssize(schedule_.block);
    schedule_.block.push_back(operand);
  }

  void add_fetch() {
    const int64_t words = std::ssize(schedule_.block);
    if (words == 1) return schedule_.block.clear();
    require(words * 8 <= kLargestArgumentBlock, "one evaluation on the GPU takes at most ",
            kLargestArgumentBlock / 8, " buffers and scalars, and this one has ", words);
    const KernelLaunch fetch{{.header = "cuda/kernels/transfer.cuh",
                              .function = "fetch_arguments",
                              .threads = kTransferThreads,
                              .lets_successors_start = false},
                             {},
                             {integer(device_pointer(context_.argument_block)),
                              integer(device_pointer(context_.argument_cursor)), integer(words)}};
    commands_.insert(commands_.begin(), fetch);
    footprints_.insert(footprints_.begin(), {{}, {{kArgumentBlock, 0, 1}}});
  }

  Context& context_;
  const Plan& plan_;
  const Mode mode_;
  Schedule schedule_;
  std::vector<Command> commands_;
  std::vector<Footprint> footprints_;
  Rotation workspace_{kWorkspace, kSpreadWorkspaceBytes}, counters_{kCounters, kCounterCapacity};
};

}  // namespace

bool is_fixed(const Plan& plan, SlotId id) {
  const Slot& slot = plan.slots[id];
  if (slot.kind == Slot::Kind::Part) return slot.start < 0 && is_fixed(plan, slot.parent);
  return slot.kind == Slot::Kind::Arena;
}

Schedule make_schedule(Context& context, const Plan& plan, std::vector<Commands> steps, Mode mode,
                       const std::vector<SlotId>& staged) {
  Builder builder(context, plan, mode);
  for (size_t i = 0; i < steps.size(); ++i) {
    const SlotUse use = slot_use(plan.steps[i]);
    stage(steps[i], use, staged);
    builder.add_step(steps[i], use, i >= plan.first_commit);
  }
  return builder.finish();
}

}  // namespace fl::cuda
