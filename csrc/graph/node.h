// The lazy graph. A value never changes: it starts as a pending node, and evaluation swaps the recipe for a
// buffer.
#pragma once

#include <memory>

#include "core/device.h"
#include "core/error.h"
#include "core/ref.h"
#include "core/ring.h"
#include "graph/buffer.h"
#include "graph/operation.h"

namespace fl {

struct Composite;
struct Node;
using Value = Ref<Node>;
using Values = SmallVector<Value, 3>;
using Arguments = SmallVector<Argument, 3>;

/// While it is listed, it is in its device's ring of nodes recorded since the last evaluation.
struct Node : Counted, Operation, RingLink {
  Node(Operation operation, Device device) : Operation(std::move(operation)), device(device) {}
  ~Node() override;

  bool is_stored() const { return op == Op::Stored; }
  bool is_pending() const { return op > Op::Failed; }
  /// Whether it is pending and has that op, so that a new node may skip it and read its inputs.
  bool opens_as(Op wanted) const { return op == wanted && !running; }
  bool is_broadcast() const {
    return is(Opcode::Cast) && inputs[0]->dtype == dtype && inputs[0]->shape != shape;
  }
  /// The stored value that in-place updates have led from, or null.
  const Node* overwritten() const;

  /// If it is the stored value that it replaced with some elements changed, the node that changes them.
  const Node* patch() const;

  void unlist();
  void store(Ref<Buffer> contents, Strides layout);
  /// Takes the contents of another value of the same shape and type.
  void become(const Value& other);
  void poison(std::shared_ptr<const Error> cause);

  Device device;
  /// It stands or falls with its step: it is a check, a gradient or new training state, or depends on one.
  bool provisional = false;
  bool running = false;  ///< A plan that another thread runs may overwrite its inputs.
  /// Depends on a placeholder, so it is never evaluated.
  bool symbolic = false;
  int32_t weak_holders = 0;  ///< How many of its references are `WeakValue`s.

  // While pending.
  Values inputs;
  Arguments arguments;
  Ref<Composite> composite;
  /// What its cell held before an in-place update. A provisional node goes back to that if its step fails.
  Value replaced;
  /// For a SliceUpdate that has not been traced: it and the writes under it along its axis, which change
  /// nothing of `*base` outside [first, last].
  struct {
    int64_t first, last;
    const Value* base = nullptr;
  } writes;

  // Once stored. The value fills the buffer, in some order of its axes.
  Ref<Buffer> buffer;
  Strides strides;
  uint64_t serial = 0;  ///< The launch whose deferred checks it stands or falls with, or 0.

  // Once failed.
  std::shared_ptr<const Error> error;

  // Scratch for the trace.
  uint64_t trace_id = 0;
  int32_t trace_index = 0;

 private:
  void drop_recipe(Op outcome);
};

/// Keeps a value computable without asking for it to be stored. The tape and views hold these, so that a
/// cheap value that only they need stays a recipe.
class WeakValue {
 public:
  WeakValue() = default;
  explicit WeakValue(Value value) : value_(std::move(value)) {
    if (value_) ++value_->weak_holders;
  }
  WeakValue(const WeakValue& other) : WeakValue(other.value_) {}
  WeakValue(WeakValue&&) = default;
  WeakValue& operator=(WeakValue other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~WeakValue() {
    if (value_) --value_->weak_holders;
  }

  const Value& get() const { return value_; }

 private:
  Value value_;
};

/// Adds a node, whose shapes and types the caller has checked. It may first evaluate what is pending. A
/// result with no elements is stored at once, and any other that reads an empty input is zero.
Value record(Operation operation, Device device, Values inputs = {}, Arguments arguments = {});

/// Makes a value fail with its step, unless it is stored already.
inline void mark_provisional(const Value& value) { value->provisional |= value->is_pending(); }

/// A row-major value in a new buffer, which the caller fills before anything reads it.
Value allocate_value(DType dtype, const Shape& shape, Device device);

/// Why the value has no contents, or null if it is sound as far as the host knows.
const Error* failure_of(const Node& node);
void raise_if_failed(const Node& node);

}  // namespace fl
