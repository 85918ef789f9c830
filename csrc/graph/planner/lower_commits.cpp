// Commits write the new values of state, over the old ones wherever that is safe.
#include <algorithm>
#include <unordered_map>

#include "core/layout.h"
#include "graph/planner/plan_builder.h"

namespace fl::planner {
namespace {

class CommitLowering {
 public:
  CommitLowering(PlanBuilder& builder, std::span<const Task> tasks, const std::vector<bool>& pinned)
      : builder_(builder), tasks_(tasks), pinned_(pinned) {}

  void run() {
    for (const Task& task : tasks_)
      for (VertexId id : task.code.loads) ++readers_[builder_.plan.owner(builder_.locations[id].slot)];
    std::vector<Step> patches;
    for (const Task& task : tasks_)
      if (!is_map(task)) patches.push_back(patch_step(task.outputs[0]));

    builder_.plan.first_commit = builder_.plan.steps.size();
    for (const Task& task : tasks_)
      if (is_map(task)) add_map(task.code);
    builder_.plan.steps.insert(builder_.plan.steps.end(), patches.begin(), patches.end());
  }

 private:
  bool is_map(const Task& task) const { return builder_.graph[task.outputs[0]].is_map(); }

  // Claims the old value's buffer, if no other commit reads it and it has no other use.
  bool take_over(VertexId id, bool reads_it) {
    const VertexId old = builder_.graph[id].overwritable;
    if (old == kNoVertex) return false;
    const Location& location = builder_.locations[old];
    if (pinned_[location.slot] || readers_[location.slot] != reads_it) return false;
    readers_[location.slot] = -1;
    builder_.locations[id] = location;
    return true;
  }

  void add_map(const GroupProgram& code) {
    const Axes order = sweep_order(builder_, code);
    for (VertexId id : code.outputs) {
      const VertexId old = builder_.graph[id].overwritable;
      const bool lines_up =
          old != kNoVertex && is_dense(builder_.graph[old].shape, builder_.graph[old].strides, order);
      if (!lines_up || !take_over(id, code.loads.contains(old))) builder_.allocate(id, order);
    }
    // Commits with one program, such as an optimizer's, share a step.
    std::vector<Step>& steps = builder_.plan.steps;
    auto step = std::find_if(steps.begin() + builder_.plan.first_commit, steps.end(), [&](const Step& other) {
      return std::get<MapStep>(other).program == code.program;
    });
    if (step == steps.end()) step = steps.insert(step, MapStep{code.program});
    std::get<MapStep>(*step).loops.push_back(loop_of(builder_, code, order));
  }

  // Any copies that it needs are made at once, ahead of the commits.
  Step patch_step(VertexId id) {
    const Vertex& vertex = builder_.graph[id];
    const Location& base = builder_.locations[vertex.inputs[0]];
    builder_.locations[id] = take_over(id, false) ? base : builder_.copy_to_new(base);
    // Some commit, even this one, may overwrite an input.
    const auto settled = [&](size_t input) {
      const Location& location = builder_.locations[vertex.inputs[input]];
      const bool at_risk = builder_.plan.slots[builder_.plan.owner(location.slot)].kind == Slot::Kind::Input;
      return at_risk ? builder_.copy_to_new(location) : location;
    };
    const Location first = settled(1);
    if (vertex.op == Op::Index) return make_index_step(vertex, builder_.locations[id], first, settled(2));
    const Location target = updated_part(builder_, builder_.locations[id], vertex);
    if (!vertex.guarded) return make_map(copying(target.dtype), {first}, target);
    return make_map(guarded_write(target.dtype), {target, first}, target);
  }

  // Chooses the first input, which is the old value, once a check has failed.
  static Program guarded_write(DType dtype) {
    const DType wide = arithmetic_type(dtype);
    Program program;
    const auto emit = [&](const Instruction& instruction) {
      program.code.push_back(instruction);
      return static_cast<int>(program.code.size()) - 1;
    };
    const auto converted = [&](int value, DType to) {
      return dtype == wide ? value : emit({Opcode::Cast, to, {value}});
    };
    const auto load = [&](int input) { return converted(emit({Opcode::Load, dtype, {}, input}), wide); };
    const int chosen = emit({Opcode::Where, wide, {emit({Opcode::Failed, DType::Bool}), load(0), load(1)}});
    program.outputs = {{converted(chosen, dtype)}};
    return program;
  }

  PlanBuilder& builder_;
  const std::span<const Task> tasks_;
  const std::vector<bool>& pinned_;
  std::unordered_map<SlotId, int> readers_;  ///< Loads by commits. -1 once a slot is taken.
};

}  // namespace

void lower_commits(PlanBuilder& builder, std::span<const Task> tasks, const std::vector<bool>& pinned) {
  CommitLowering(builder, tasks, pinned).run();
}

}  // namespace fl::planner
