// Where a tensor keeps its value. Values never change, so an in-place op puts a new one in the place.
#pragma once

#include "graph/primitives.h"

namespace fl {

struct ViewStep {
  enum class Kind : uint8_t { Reshape, Expand, Permute, Slice };
  Kind kind;
  Shape sizes;  ///< The new shape, or the axes of a permutation.
  Range range{};

  Value apply(const Value& parent) const;
};

/// A cell that holds a value, or a view of another place. A view is derived again when its cell changes, and
/// a write to it goes through to the cell. The cell heads a ring of the views that hold a derived value.
class Place : public Counted, private RingLink {
 public:
  explicit Place(Value value);
  Place(Ref<Place> parent, ViewStep step);

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  const Ref<Place>& parent() const { return parent_; }
  const ViewStep& step() const { return step_; }
  /// The strides that PyTorch would report if the cell were row-major. They decide when a reshape is a view.
  Strides apparent_strides() const;

  Value read() { return parent_ ? read_view() : value_; }
  /// `value` has this place's shape, type and device.
  void write(Value value);

  /// Counts the changes to the autograd history of any tensor on this cell.
  uint64_t& history_changes() { return cell_->history_changes_; }

 private:
  bool is_current() const;
  void derive();
  Value read_view();
  void replace_value(Value value);

  Shape shape_;
  DType dtype_;
  Device device_;
  Place* cell_;

  Value value_;
  uint64_t history_changes_ = 0;

  Ref<Place> parent_;
  ViewStep step_{};
  WeakValue derived_;
  Strides apparent_strides_;
};

}  // namespace fl
