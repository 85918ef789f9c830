#include "graph/node.h"

#include "core/layout.h"
#include "graph/evaluate.h"
#include "graph/primitives.h"
#include "graph/runtime.h"

namespace fl {
namespace {

// A program that never reads a value is evaluated whenever it passes one of these.
constexpr int64_t kMaxPendingNodes = 1 << 15;
constexpr int64_t kMaxFreshBytes = int64_t{256} << 20;

int64_t checked_bytes(const Operation& operation, const Runtime& runtime, bool may_need_buffer = true) {
  require(operation.shape.size() <= kMaxRank, "a tensor can have at most ", kMaxRank, " dimensions, not ",
          operation.shape.size());
  int64_t bytes = size_of(operation.dtype);
  bool overflow = false, empty = false;
  for (int64_t size : operation.shape) {
    require(size >= 0, "a tensor cannot have a negative size: ", operation.shape);
    empty |= size == 0;
    overflow |= __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes);
  }
  if (overflow || (!empty && bytes > runtime.memory_bytes && may_need_buffer))
    fail(ErrorKind::Memory, "a ", operation.dtype, " tensor of shape ", operation.shape,
         " is larger than the ", runtime.memory_bytes, " bytes of memory on ", runtime.device);
  return empty ? 0 : bytes;
}

}  // namespace

Node::~Node() { unlist(); }

const Node* Node::overwritten() const {
  const Node* old = replaced.get();
  while (old && !old->is_stored()) old = old->replaced.get();
  return old;
}

const Node* Node::patch() const {
  if (!replaced || !replaced->is_stored()) return nullptr;
  // A write to a flattened view is a patch between two reshapes.
  const bool flattened =
      op == Op::Reshape && is_dense(shape, replaced->strides, row_major_order(shape.size()));
  const Node& write = flattened ? *inputs[0] : *this;
  const bool is_partial =
      write.op == Op::SliceUpdate
          ? write.variant_as<SliceWrite>() == SliceWrite::Replace
          : write.op == Op::Index && write.variant_as<IndexStep::Kind>() != IndexStep::Kind::Gather;
  if (!is_partial || (flattened && write.inputs[0]->op != Op::Reshape)) return nullptr;
  return (flattened ? write.inputs[0]->inputs[0] : write.inputs[0]) == replaced ? &write : nullptr;
}

void Node::unlist() {
  if (!is_in_ring()) return;
  leave_ring();
  --runtime_of(device).pending_count;
}

void Node::store(Ref<Buffer> contents, Strides layout) {
  buffer = std::move(contents);
  strides = std::move(layout);
  drop_recipe(Op::Stored);
}

void Node::become(const Value& other) {
  serial = other->serial;
  if (other->is_stored()) return store(other->buffer, other->strides);
  drop_recipe(Op::Elementwise);
  variant = Opcode::Cast;
  inputs = {other};
}

void Node::poison(std::shared_ptr<const Error> cause) {
  error = std::move(cause);
  drop_recipe(Op::Failed);
}

void Node::drop_recipe(Op outcome) {
  op = outcome;
  variant = {};
  provisional = serial != 0;
  attributes.clear();
  arguments.clear();
  inputs.clear();
  composite = {};
  replaced = {};
}

Value record(Operation operation, Device device, Values inputs, Arguments arguments) {
  Runtime& runtime = runtime_of(device);
  // Views and broadcasts need no memory of their own.
  const bool is_free =
      is_view(operation.op) || (operation.is(Opcode::Cast) && inputs[0]->shape != operation.shape);
  if (checked_bytes(operation, runtime, !is_free) == 0)
    return allocate_value(operation.dtype, operation.shape, device);
  if (runtime.pending_count >= kMaxPendingNodes) evaluate(device);

  bool provisional = operation.is(Opcode::Check), symbolic = operation.op == Op::Placeholder;
  for (const Value& input : inputs) {
    if (!input->is_pending()) {
      raise_if_failed(*input);
      if (input->size() == 0) return constant(0, operation.dtype, device, operation.shape);
    }
    provisional |= input->provisional;
    symbolic |= input->symbolic;
  }

  Value node = make_ref<Node>(std::move(operation), device);
  node->provisional = provisional;
  node->symbolic = symbolic;
  node->inputs = std::move(inputs);
  node->arguments = std::move(arguments);
  if (!symbolic) {
    node->join_ring(runtime.pending);
    ++runtime.pending_count;
  }
  return node;
}

Value allocate_value(DType dtype, const Shape& shape, Device device) {
  Runtime& runtime = runtime_of(device);
  Value node = make_ref<Node>(Operation{Op::Stored, {}, dtype, shape}, device);
  const int64_t bytes = checked_bytes(*node, runtime);
  if (runtime.fresh_bytes > kMaxFreshBytes) evaluate(device);
  runtime.fresh_bytes = runtime.pending_count > 0 ? runtime.fresh_bytes + bytes : 0;
  node->store(runtime.pool.allocate(bytes), row_major_strides(shape));
  return node;
}

const Error* failure_of(const Node& node) {
  if (node.serial == 0) return node.error.get();
  const std::vector<FailedLaunches>& failures = runtime_of(node.device).failed_launches;
  for (auto range = failures.rbegin(); range != failures.rend() && node.serial <= range->last; ++range)
    if (node.serial >= range->first) return range->error.get();
  return nullptr;
}

void raise_if_failed(const Node& node) {
  if (const Error* error = failure_of(node))
    fail(error->kind(),
         "this tensor has no value, because the step that computed it failed: ", error->what());
}

}  // namespace fl
