#include "graph/evaluate.h"

#include <algorithm>
#include <utility>

#include "core/layout.h"
#include "graph/checks.h"
#include "graph/host.h"
#include "graph/primitives.h"
#include "graph/runtime.h"
#include "graph/trace.h"

namespace fl {
namespace {

// Kept between evaluations for their memory, and guarded by the back ends' lock.
struct Scratch {
  Trace trace;
  std::vector<Ref<Buffer>> buffers;                ///< By slot.
  std::vector<std::unique_ptr<Derived>*> derived;  ///< Likewise.
};

void raise_failed_check(Runtime& runtime) {
  const std::optional<CheckFailure> failure = runtime.backend->take_failure();
  if (!failure) return;
  const Error error = check_error(static_cast<CheckKind>(failure->kind), failure->value, failure->bound);
  if (runtime.traits.defers_checks)
    runtime.failed_launches.push_back({failure->serial, runtime.launches, std::make_shared<Error>(error)});
  for (const Undo& undo : std::exchange(runtime.undos, {}))
    if (undo.serial >= failure->serial) undo.action(runtime.device);
  throw error;
}

std::vector<SlotId> overwritten_inputs(const Plan& plan) {
  std::vector<SlotId> inputs;
  for (const Step& commit : std::span(plan.steps).subspan(plan.first_commit))
    for (const SlotUse use = slot_use(commit); SlotId slot : use.writes)
      if (plan.slots[plan.owner(slot)].kind == Slot::Kind::Input) inputs.push_back(plan.owner(slot));
  return inputs;
}

CachedPlan& plan_for(Runtime& runtime, const Trace& trace) {
  if (CachedPlan* cached = runtime.plans.find(trace.key)) return *cached;
  auto cached = std::make_unique<CachedPlan>(make_plan(trace, *runtime.backend));
  const Plan& plan = cached->planned.plan;
  cached->addresses.resize(plan.slots.size());
  cached->overwritten = overwritten_inputs(plan);
  if (!plan.steps.empty()) host().run_unlocked([&] { cached->executable = runtime.backend->compile(plan); });
  return runtime.plans.insert(trace.key, std::move(cached));
}

void reserve_arena(Runtime& runtime, int64_t bytes) {
  if (runtime.arena && runtime.arena->capacity() >= bytes + kBufferSlack) return;
  runtime.arena = {};
  runtime.pool.release_cached();
  runtime.arena = runtime.pool.allocate(bytes);
}

void bind_slots(Runtime& runtime, CachedPlan& cached, Scratch& scratch) {
  const Plan& plan = cached.planned.plan;
  reserve_arena(runtime, plan.arena_bytes);
  scratch.buffers.resize(plan.slots.size());
  scratch.derived.assign(plan.slots.size(), nullptr);
  for (const Binding& input : cached.planned.inputs) {
    const Node& node = *scratch.trace.nodes[input.node].node;
    raise_if_failed(node);
    scratch.buffers[input.slot] = node.buffer;
    if (!node.buffer->lent && !node.buffer->whole) scratch.derived[input.slot] = &node.buffer->derived;
  }
  for (size_t id = 0; id < plan.slots.size(); ++id) {
    const Slot& slot = plan.slots[id];
    std::byte*& address = cached.addresses[id];
    switch (slot.kind) {
      case Slot::Kind::Output:
        scratch.buffers[id] = runtime.pool.allocate(slot.bytes, address);
        [[fallthrough]];
      case Slot::Kind::Input: address = scratch.buffers[id]->address(); break;
      case Slot::Kind::Arena: address = runtime.arena->address() + slot.offset; break;
      case Slot::Kind::Scratch: break;
      case Slot::Kind::Part:
        address = cached.addresses[slot.parent] + slot.offset;
        if (slot.start >= 0) address += scratch.trace.arguments[slot.start].integer * slot.step;
    }
  }
}

void launch(Runtime& runtime, const CachedPlan& cached, const Scratch& scratch) {
  const Launch launch{cached.addresses, scratch.trace.arguments, runtime.arena->address(), ++runtime.launches,
                      host().poll,      scratch.derived};
  const auto run = [&] { cached.executable->run(launch); };
  try {
    host().run_unlocked(run);
  } catch (const Error& error) {
    // The back end's scratch memory may fit once ours is returned.
    if (error.kind() != ErrorKind::Memory || runtime.pool.bytes_cached() == 0) throw;
    runtime.pool.release_cached();
    host().run_unlocked(run);
  }
}

// A commit on a device that defers checks keeps the old value if need be, so it is as sound as that was.
void store_results(const Runtime& runtime, const CachedPlan& cached, Scratch& scratch) {
  const Plan& plan = cached.planned.plan;
  for (const Binding& result : cached.planned.results) {
    const TracedNode& traced = scratch.trace.nodes[result.node];
    Node& node = *traced.node;
    if (runtime.traits.defers_checks && node.is_pending() && node.provisional)
      node.serial = node.replaced && traced.holder == Holder::User ? node.replaced->serial : runtime.launches;
    Ref<Buffer> buffer = scratch.buffers[plan.owner(result.slot)];
    if (const Slot& slot = plan.slots[result.slot]; slot.kind == Slot::Kind::Part)
      buffer = make_ref<Buffer>(std::move(buffer), cached.addresses[result.slot], slot.bytes);
    node.store(std::move(buffer), result.strides);
  }
  for (SlotId slot : cached.overwritten) scratch.buffers[slot]->derived.reset();
  // What stays a recipe has now taken effect too.
  for (const TracedNode& traced : scratch.trace.nodes) traced.node->replaced = {};
}

// No commit has run, so whatever is not provisional can stay pending until it is needed.
void roll_back(const Trace& trace, const Error& cause) {
  const auto error = std::make_shared<Error>(cause);
  std::vector<bool> changed(trace.nodes.size());
  for (const TracedNode& traced : trace.nodes) {
    Node& node = *traced.node;
    const auto is_lost = [&](const Value& input) {
      return changed[input->trace_index] || failure_of(*input);
    };
    if (!node.is_pending() || !(node.provisional || std::ranges::any_of(node.inputs, is_lost))) continue;
    changed[node.trace_index] = true;
    const Value old = node.replaced;
    if (old && !failure_of(*old))
      node.become(old);
    else
      node.poison(error);
  }
}

void run_trace(Runtime& runtime, Scratch& scratch) {
  try {
    CachedPlan& cached = plan_for(runtime, scratch.trace);
    bind_slots(runtime, cached, scratch);
    if (cached.executable) launch(runtime, cached, scratch);
    if (!runtime.traits.defers_checks) raise_failed_check(runtime);
    store_results(runtime, cached, scratch);
  } catch (const Error& error) {
    roll_back(scratch.trace, error);
    throw;
  } catch (const std::bad_alloc&) {
    roll_back(scratch.trace, Error(ErrorKind::Memory, "out of memory"));
    throw;
  } catch (const std::exception&) {
    roll_back(scratch.trace, Error(ErrorKind::Runtime, "it was interrupted"));
    throw;
  }
}

void evaluate(Runtime& runtime, const Value& wanted) {
  const auto lock = lock_backends();
  runtime.fresh_bytes = 0;
  if (wanted ? !wanted->is_pending() : runtime.pending_count == 0) return;

  static Scratch& scratch = *new Scratch;
  const auto clear = [](Scratch* used) {
    for (const TracedNode& traced : used->trace.nodes) traced.node->running = false;
    used->trace.nodes.clear();
    used->buffers.clear();
  };
  clear(&scratch);  // A fork may have caught another thread in the middle.
  const std::unique_ptr<Scratch, decltype(clear)> cleanup(&scratch);
  take_trace(runtime, wanted, scratch.trace);
  for (const TracedNode& traced : scratch.trace.nodes) traced.node->running = true;
  run_trace(runtime, scratch);
  if (runtime.traits.defers_checks) raise_failed_check(runtime);
}

}  // namespace

void evaluate(Device device) { evaluate(runtime_of(device), {}); }

void evaluate_all() {
  for (size_t i = 0; i < active_runtimes().size(); ++i) evaluate(*active_runtimes()[i], {});
}

void evaluate(const Value& value) {
  require(!value->symbolic, "a formula cannot read the value of its placeholders");
  if (value->is_pending()) evaluate(runtime_of(value->device), Value(value));
  raise_if_failed(*value);
}

void store_in_order(const Value& value, const Axes& order) {
  if (!value->is_stored() || is_dense(value->shape, value->strides, order)) return;
  const Value copy = row_major_copy(permute(value, order));
  const auto lock = lock_backends();
  if (copy->is_pending()) {
    Runtime& runtime = runtime_of(value->device);
    Scratch scratch;
    trace_alone(runtime, copy, scratch.trace);
    run_trace(runtime, scratch);
  }
  if (copy->is_stored()) value->store(copy->buffer, dense_strides(value->shape, order));
}

void wait_for(Device device, const std::function<void(Backend&)>& wait) {
  Runtime& runtime = runtime_of(device);
  const auto lock = lock_backends();
  host().run_unlocked([&] { wait(*runtime.backend); });
  try {
    raise_failed_check(runtime);
  } catch (const Error& error) {
    // What was recorded since then belongs to steps that follow a failed one.
    Trace trace;
    take_trace(runtime, {}, trace);
    roll_back(trace, error);
    throw;
  }
  runtime.undos.clear();
}

void undo_on_failure(const std::function<void(Device)>& action) {
  constexpr size_t kMaxUndos = 1024;  // One wait in so many steps costs next to nothing, and bounds the list.
  for (Runtime* runtime : active_runtimes())
    if (runtime->traits.defers_checks) runtime->undos.push_back({runtime->launches, action});
  for (size_t i = 0; i < active_runtimes().size(); ++i)
    if (active_runtimes()[i]->undos.size() >= kMaxUndos)
      wait_for(active_runtimes()[i]->device, [](Backend& backend) { backend.synchronize(); });
}

void synchronize() {
  evaluate_all();
  for (size_t i = 0; i < active_runtimes().size(); ++i)
    wait_for(active_runtimes()[i]->device, [](Backend& backend) { backend.synchronize(); });
}

void release_cached_memory() {
  const auto lock = lock_backends();
  for (Runtime* runtime : active_runtimes()) {
    runtime->arena = {};
    runtime->pool.release_cached();
    runtime->pool.release_derived();
    runtime->backend->release_scratch();
  }
}

}  // namespace fl
