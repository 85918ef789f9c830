#include "autograd/place.h"

#include <vector>

#include "core/layout.h"
#include "graph/evaluate.h"

namespace fl {
namespace {

// A write to part of a large stored value is evaluated at once. Nothing reads the new value yet, so the
// planner can patch the old buffer and need not copy it.
bool is_worth_patching(const Node& node) {
  constexpr int64_t kLargeBytes = 1 << 20;
  return node.patches_stored_value() && node.bytes() >= kLargeBytes;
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
      value_(std::move(value)) {}

Place::Place(Ref<Place> parent, ViewStep step)
    : dtype_(parent->dtype_),
      device_(parent->device_),
      cell_(parent->cell_),
      version_(cell_->version_),
      parent_(std::move(parent)),
      step_(std::move(step)),
      derived_(step_.apply(parent_->read())) {
  shape_ = derived_.get()->shape;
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
bool Place::is_current() const {
  return !parent_ || (version_ == cell_->version_ && derived_.get() && !failure_of(*derived_.get()));
}

Value Place::read_view() {
  if (!is_current()) {
    std::vector<Place*> stale;
    for (Place* view = this; !view->is_current(); view = view->parent_.get()) stale.push_back(view);
    for (auto view = stale.rbegin(); view != stale.rend(); ++view) {
      const Place& parent = *(*view)->parent_;
      (*view)->derived_ =
          WeakValue((*view)->step_.apply(Value(parent.parent_ ? parent.derived_.get() : parent.value_)));
      (*view)->version_ = cell_->version_;
    }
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
  // What the views derived is out of date, and would pin the old value.
  for (Place* view = this; view->parent_; view = view->parent_.get()) view->derived_ = {};
  cell_->replace_value(std::move(value));
  if (is_worth_patching(*cell_->value_)) evaluate(device_);
}

// The new node remembers the last value that cannot fail, so that it can take its buffer or go back to it.
void Place::replace_value(Value value) {
  if (value == value_) return;
  if (value->is_pending() && !value->self_contained) {
    const bool settled = value_->is_stored() ? !failure_of(*value_) : value_->self_contained;
    if (settled || value_->replaced || value->replaced) {
      if (value->references() > 1 || value->replaced) value = copy_of(value);
      // Recording the copy may have evaluated the old value.
      value->replaced = settled || value_->is_stored() ? value_ : std::move(value_->replaced);
    }
  }
  value_ = std::move(value);
  ++version_;
}

}  // namespace fl
