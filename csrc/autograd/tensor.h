#pragma once

#include <functional>

#include "autograd/place.h"

namespace fl {

struct GradNode;
struct GradSlot;
struct TensorImpl;

/// Where a gradient goes: to one output of a node on the tape.
struct Edge {
  Ref<GradNode> node;
  uint32_t output = 0;

  explicit operator bool() const { return static_cast<bool>(node); }
  bool operator==(const Edge&) const = default;
};

/// A shared handle on a place and an autograd history. Ops take and return these.
class Tensor {
 public:
  /// No tensor at all, such as a missing bias.
  Tensor() = default;
  explicit Tensor(Value value, Edge history = {});
  explicit Tensor(Ref<TensorImpl> impl) : impl_(std::move(impl)) {}

  explicit operator bool() const { return static_cast<bool>(impl_); }
  const Ref<TensorImpl>& impl() const { return impl_; }
  bool is(const Tensor& other) const { return impl_ == other.impl_; }

  Value value() const { return place().read(); }
  const Shape& shape() const { return place().shape(); }
  size_t rank() const { return shape().size(); }
  int64_t size() const { return element_count(shape()); }
  DType dtype() const { return place().dtype(); }
  Device device() const { return place().device(); }
  Place& place() const;

  /// Null unless the tensor requires a gradient.
  const Edge& edge() const;
  bool requires_grad() const { return static_cast<bool>(edge()); }
  bool is_leaf() const;
  void set_requires_grad(bool wanted) const;

  Tensor grad() const;
  void set_grad(const Tensor& grad) const;
  void retain_grad() const;

  /// Shares the place, without the history.
  Tensor detach() const;
  void drop_history() const;
  /// `tensor.data = other`: moves into the other's place, and keeps the history.
  void rebind(const Tensor& other) const;

 private:
  Ref<TensorImpl> impl_;
};

struct TensorImpl : Counted {
  explicit TensorImpl(Ref<Place> place) : place(std::move(place)) {}

  Ref<Place> place;
  Edge history;
  Ref<GradSlot> grad;
  /// The node that ends the tape here. It is kept while the tensor is frozen, for its hooks.
  Ref<GradNode> leaf;

  /// For a view that follows another tensor's history: that tensor, and the count of changes that `history`
  /// has seen.
  Tensor viewed;
  uint64_t seen_changes = 0;
  bool hides_history = false;  ///< A view, made without gradients, of a tensor that has them.

  /// Installs the history of a new value. A retained gradient moves along.
  void replace_history(Edge edge);
};

/// Holds `.grad`. It is shared with the tape, which thus needs no reference to the tensor.
struct GradSlot : Counted {
  Tensor grad;
};

inline Place& Tensor::place() const { return *impl_->place; }

}  // namespace fl
