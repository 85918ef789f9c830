#include "autograd/place.h"

#include "core/layout.h"
#include "graph/evaluate.h"

namespace fl {
namespace {

// A write to part of a large stored value is evaluated at once. Nothing reads the new value yet, so the
// planner can patch the old buffer and need not copy it.
bool is_worth_patching(const Node& node) {
  constexpr int64_t kLargeBytes = 1 << 20;
  return node.patch() && node.bytes() >= kLargeBytes;
}

}  // namespace

Value ViewStep::apply(const Value& parent) const {
  switch (kind) {
    case Kind::Reshape: return reshape(parent, sizes);
    case Kind::Expand: return broadcast(parent, sizes);
    case Kind::Permute: return permute(parent, sizes);
    case Kind::Slice: return slice(parent, range);
  }
  __builtin_unreachable();
}

Place::Place(Value value)
    : shape_(value->shape),
      dtype_(value->dtype),
      device_(value->device),
      cell_(this),
      // A value that a failed step would take back belongs to one cell alone.
      value_(value->replaced ? copy_of(value) : std::move(value)) {}

Place::Place(Ref<Place> parent, ViewStep step)
    : dtype_(parent->dtype_),
      device_(parent->device_),
      cell_(parent->cell_),
      parent_(std::move(parent)),
      step_(std::move(step)) {
  shape_ = read_view()->shape;
  Strides strides = parent_->apparent_strides();
  switch (step_.kind) {
    case ViewStep::Kind::Reshape:
      strides = reshaped_strides(parent_->shape_, strides, shape_).value_or(row_major_strides(shape_));
      break;
    case ViewStep::Kind::Expand: strides = broadcast_strides(parent_->shape_, strides, shape_.size()); break;
    case ViewStep::Kind::Permute: strides = permuted(strides, step_.sizes); break;
    case ViewStep::Kind::Slice:
      strides[step_.range.axis] *= shape_[step_.range.axis] > 1 ? step_.range.step : 1;
  }
  apparent_strides_ = std::move(strides);
}

Strides Place::apparent_strides() const { return parent_ ? apparent_strides_ : row_major_strides(shape_); }

// A failed step takes the views that were pending with it, even where their cell survives.
bool Place::is_current() const { return !parent_ || (derived_.get() && !failure_of(*derived_.get())); }

void Place::derive() {
  derived_ = WeakValue(step_.apply(Value(parent_->parent_ ? parent_->derived_.get() : parent_->value_)));
  leave_ring();
  join_ring(*cell_);
}

Value Place::read_view() {
  // Another thread may write to the cell whenever recording evaluates.
  while (!is_current()) {
    SmallVector<Place*, 4> stale;
    for (Place* view = this; !view->is_current(); view = view->parent_.get()) stale.push_back(view);
    for (; !stale.empty() && stale.back()->parent_->is_current(); stale.pop_back()) stale.back()->derive();
    raise_if_failed(*cell_->value_);
  }
  return derived_.get();
}

void Place::write(Value value) {
  for (Place* view = this; view->parent_; view = view->parent_.get()) {
    Place& parent = *view->parent_;
    switch (view->step_.kind) {
      case ViewStep::Kind::Expand:
        require(element_count(view->shape_) <= element_count(parent.shape_),
                "cannot write to a tensor expanded from ", parent.shape_, " to ", view->shape_,
                ", since its elements share memory: clone() it first");
        if (value->size() == 0) return;
        [[fallthrough]];
      case ViewStep::Kind::Reshape: value = reshape(value, parent.shape_); break;
      case ViewStep::Kind::Permute: value = permute(value, inverse_permutation(view->step_.sizes)); break;
      case ViewStep::Kind::Slice: value = slice_update(parent.read(), view->step_.range, value);
    }
  }
  cell_->replace_value(std::move(value));
  if (is_worth_patching(*cell_->value_)) evaluate(device_);
}

// The new node remembers an old one, to take its buffer or to go back to it. That is the last stored value,
// unless this is the first provisional update since then: the updates before it stand, whatever becomes of
// the step.
void Place::replace_value(Value value) {
  if (value == value_) return;
  const auto remembers_current = [&] {
    return value_->is_pending() ? value->provisional && !value_->provisional : !failure_of(*value_);
  };
  if (value->is_pending() && (remembers_current() || value_->replaced || value->replaced)) {
    if (value->references() > 1 || value->replaced) value = copy_of(value);
    value->replaced = remembers_current() ? value_ : std::move(value_->replaced);
  }
  value_ = std::move(value);
  // What the views derived is out of date, and would pin the old value.
  while (is_in_ring()) {
    Place& view = static_cast<Place&>(*next_in_ring());
    view.derived_ = {};
    view.leave_ring();
  }
}

}  // namespace fl
