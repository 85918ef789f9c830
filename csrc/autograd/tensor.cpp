#include "autograd/tensor.h"

#include "autograd/tape.h"
#include "autograd/views.h"

namespace fl {
namespace {

const Ref<GradSlot>& grad_slot(TensorImpl& impl) {
  if (!impl.grad) impl.grad = make_ref<GradSlot>();
  return impl.grad;
}

}  // namespace

Tensor::Tensor(Value value, Edge history) : impl_(make_ref<TensorImpl>(make_ref<Place>(std::move(value)))) {
  impl_->history = std::move(history);
}

const Edge& Tensor::edge() const {
  if (impl_->viewed && impl_->seen_changes != place().history_changes()) refresh_view_history(*impl_);
  return impl_->history;
}

bool Tensor::is_leaf() const { return !edge() || edge().node->is_leaf(); }

void Tensor::set_requires_grad(bool wanted) const {
  if (wanted == requires_grad()) return;
  require(is_leaf(), "requires_grad: only a leaf can stop requiring a gradient; use detach()");
  require(!wanted || is_floating(dtype()), "requires_grad: only floating-point tensors have gradients, not ",
          dtype());
  if (!impl_->leaf) impl_->leaf = make_ref<GradNode>("leaf");
  if (impl_->leaf->outputs.empty()) impl_->leaf->outputs.push_back({shape(), dtype(), device()});
  impl_->leaf->outputs[0].grad = wanted ? grad_slot(*impl_) : Ref<GradSlot>();
  impl_->history = {wanted ? impl_->leaf : Ref<GradNode>()};
  impl_->viewed = {};
  ++place().history_changes();
}

Tensor Tensor::grad() const { return impl_->grad ? impl_->grad->grad : Tensor(); }

void Tensor::set_grad(const Tensor& grad) const {
  if (grad) {
    require(!grad.is(*this), "grad: a tensor cannot be its own gradient");
    require(grad.shape() == shape() && grad.dtype() == dtype() && grad.device() == device(),
            "grad: expected a ", dtype(), " tensor of shape ", shape(), " on ", device(), ", got a ",
            grad.dtype(), " tensor of shape ", grad.shape(), " on ", grad.device());
  }
  if (grad || impl_->grad) grad_slot(*impl_)->grad = grad;
}

void Tensor::retain_grad() const {
  require(requires_grad(), "retain_grad: the tensor does not require a gradient");
  port_of(edge()).grad = grad_slot(*impl_);
}

void Tensor::drop_history() const {
  if (is_leaf()) set_requires_grad(false);
  impl_->history = {};
  impl_->viewed = {};
}

void Tensor::rebind(const Tensor& other) const {
  if (requires_grad()) {
    require(is_floating(other.dtype()), "data: a tensor that requires a gradient cannot hold ",
            other.dtype());
    require(is_leaf() || (other.shape() == shape() && other.dtype() == dtype() && other.device() == device()),
            "data: only a leaf can change its shape, type or device");
  }
  const bool changes_kind =
      other.shape() != shape() || other.dtype() != dtype() || other.device() != device();
  impl_->viewed = {};
  impl_->place = other.impl_->place;
  if (!impl_->leaf || !changes_kind) return;
  // Tapes that were recorded before keep the old node, and no longer reach `.grad`.
  Port& old = impl_->leaf->outputs[0];
  Port port{shape(), dtype(), device(), std::move(old.grad), old.hooks};
  const bool active = impl_->history.node == impl_->leaf;
  impl_->leaf = make_ref<GradNode>("leaf");
  impl_->leaf->outputs.push_back(std::move(port));
  if (active) impl_->history = {impl_->leaf};
}

void TensorImpl::replace_history(Edge edge) {
  if (history && edge && grad && port_of(history).grad == grad)
    port_of(edge).grad = std::move(port_of(history).grad);
  history = std::move(edge);
}

}  // namespace fl
