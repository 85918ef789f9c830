#include "autograd/views.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "autograd/tape.h"
#include "core/layout.h"

namespace fl {
namespace {

Tensor zeros(const Shape& shape, const Tensor& like) {
  return Tensor(constant(0, like.dtype(), like.device(), shape));
}

Tensor with_slice(const Tensor& base, const Range& range, const Tensor& update);

// The gradient of `base` and `update` in: base, with the view `step` of it replaced by update.
Rule write_back_rule(const ViewStep& step) {
  return [step](const Backward& b, size_t input) {
    if (input == 1) return view(b.grad(), step);
    if (step.kind != ViewStep::Kind::Slice) return zeros(b.grad().shape(), b.grad());
    Shape shape = b.grad().shape();
    shape[step.range.axis] = step.range.length;
    return with_slice(b.grad(), step.range, zeros(shape, b.grad()));
  };
}

Tensor with_slice(const Tensor& base, const Range& range, const Tensor& update) {
  return track("slice_update", slice_update(base.value(), range, update.value()), {base, update}, {},
               write_back_rule({ViewStep::Kind::Slice, {}, range}));
}

Rule view_rule(const ViewStep& step) {
  switch (step.kind) {
    case ViewStep::Kind::Reshape:
      return [](const Backward& b, size_t) {
        return view(b.grad(), {ViewStep::Kind::Reshape, b.input(0).shape});
      };
    case ViewStep::Kind::Expand: return pass_through;
    case ViewStep::Kind::Permute:
      return [axes = inverse_permutation(step.sizes)](const Backward& b, size_t) {
        return view(b.grad(), {ViewStep::Kind::Permute, axes});
      };
    case ViewStep::Kind::Slice:
      return [range = step.range](const Backward& b, size_t) {
        return with_slice(zeros(b.input(0).shape, b.grad()), range, b.grad());
      };
  }
  __builtin_unreachable();
}

Edge history_for(const Place& place, const char* name, TensorList inputs, Rule rule) {
  Ref<GradNode> node = make_grad_node(name, inputs, std::move(rule));
  node->outputs.push_back({place.shape(), place.dtype(), place.device()});
  return {std::move(node)};
}

// A view stops following a tensor that has been rebound to another place.
bool follows(const TensorImpl& impl) {
  return impl.viewed && impl.viewed.impl()->place == impl.place->parent();
}

void derive_history(TensorImpl& impl) {
  impl.seen_changes = impl.place->history_changes();
  if (!follows(impl)) return;
  const bool tracked = impl.viewed.requires_grad();
  // Callers may hold the edge, for a hook or for its gradient, so it stays unless the parent's has changed.
  if (tracked && impl.history && impl.history.node->inputs.size() == 1 &&
      impl.history.node->inputs[0] == impl.viewed.edge())
    return;
  impl.replace_history(
      tracked ? history_for(*impl.place, "view", {impl.viewed}, view_rule(impl.place->step())) : Edge());
}

// Reads and writes pass through every view on the way to the cell, so a loop that views its own last view
// must not make that way ever longer.
bool is_deep(const Place* place) {
  constexpr int kMostViews = 8;
  for (int views = 0; views < kMostViews && place; ++views) place = place->parent().get();
  return place != nullptr;
}

// The one step from the parent of `view` that does what `next` does from `view`, if there is one.
std::optional<ViewStep> joined(const Place& view, ViewStep next) {
  if (!view.parent()) return {};
  const ViewStep& first = view.step();
  const bool permutes = first.kind == ViewStep::Kind::Permute;
  if (permutes ? std::ranges::is_sorted(first.sizes) : view.shape() == view.parent()->shape()) return next;
  if (next.kind != first.kind) return {};
  if (permutes) next.sizes = permuted(first.sizes, next.sizes);
  if (next.kind != ViewStep::Kind::Slice) return next;
  if (next.range.axis != first.range.axis) return {};
  next.range.start = next.range.length > 0 ? first.range.start + next.range.start * first.range.step : 0;
  next.range.step = next.range.length > 1 ? first.range.step * next.range.step : 1;
  return next;
}

// Turns a reshape of a permutation into a permutation of a reshape, where strides could express it. Both can
// then join their neighbours.
void reshape_before_permuting(TensorImpl& impl) {
  const Place& parent = *impl.place->parent();
  if (impl.place->step().kind != ViewStep::Kind::Reshape || parent.step().kind != ViewStep::Kind::Permute)
    return;
  const Shape& shape = impl.place->shape();
  const std::optional<Strides> strides = reshaped_strides(
      parent.shape(), permuted(row_major_strides(parent.parent()->shape()), parent.step().sizes), shape);
  if (!strides) return;
  const Axes order = memory_order(*strides);
  const Tensor source =
      impl.viewed ? impl.viewed.impl()->viewed : Tensor(make_ref<TensorImpl>(parent.parent()));
  const Tensor reshaped = view(source, {ViewStep::Kind::Reshape, permuted(shape, order)});
  impl.place =
      make_ref<Place>(reshaped.impl()->place, ViewStep{ViewStep::Kind::Permute, inverse_permutation(order)});
  if (impl.viewed) impl.viewed = reshaped;
}

// Gives a new view an earlier parent. Its history still passes through the old one, until the cell changes.
void shorten(TensorImpl& view) {
  while (is_deep(view.place.get()) && (!view.viewed || follows(*view.viewed.impl()))) {
    const Place& parent = *view.place->parent();
    std::optional<ViewStep> step = joined(parent, view.place->step());
    if (!step) return reshape_before_permuting(view);
    view.place = make_ref<Place>(parent.parent(), std::move(*step));
    if (view.viewed) view.viewed = Tensor(view.viewed.impl()->viewed);
  }
}

}  // namespace

Tensor view(const Tensor& parent, ViewStep step) {
  Ref<TensorImpl> impl = make_ref<TensorImpl>(make_ref<Place>(parent.impl()->place, std::move(step)));
  impl->hides_history = parent.impl()->hides_history || (!grad_enabled() && parent.requires_grad());
  if (grad_enabled()) {
    impl->viewed = parent;
    derive_history(*impl);
  }
  shorten(*impl);
  return Tensor(std::move(impl));
}

Tensor Tensor::detach() const {
  Ref<TensorImpl> impl = make_ref<TensorImpl>(impl_->place);
  shorten(*impl);
  return Tensor(std::move(impl));
}

void refresh_view_history(TensorImpl& view) {
  const uint64_t changes = view.place->history_changes();
  std::vector<TensorImpl*> stale{&view};
  while (follows(*stale.back()) && stale.back()->viewed.impl()->viewed &&
         stale.back()->viewed.impl()->seen_changes != changes)
    stale.push_back(stale.back()->viewed.impl().get());
  for (auto impl = stale.rbegin(); impl != stale.rend(); ++impl) derive_history(**impl);
}

void assign(const char* op, const Tensor& target, Tensor result) {
  const bool tracked = grad_enabled() && (result.requires_grad() || target.requires_grad());
  if (tracked) {
    require(!target.impl()->hides_history, op,
            ": a view that was made under no_grad() cannot be changed in place with gradients on");
    Tensor base = target;
    while (follows(*base.impl())) base = Tensor(base.impl()->viewed);
    require(!base.requires_grad() || !base.is_leaf(), op,
            ": a leaf that requires a gradient, or a view of one, ",
            "cannot be changed in place outside no_grad()");
  }
  Edge history = result.edge();
  Value value = result.value();
  result = {};
  target.place().write(std::move(value));
  if (!tracked) return;

  // Views first bring their history up to date, so that each write-back starts from the old one.
  SmallVector<TensorImpl*, 4> chain{target.impl().get()};
  for (target.edge(); follows(*chain.back());) chain.push_back(chain.back()->viewed.impl().get());
  const uint64_t changes = target.place().history_changes();
  for (size_t i = 0; i < chain.size(); ++i) {
    if (i > 0)
      history =
          history_for(*chain[i]->place, "view_update", {chain[i - 1]->viewed, Tensor(Ref(chain[i - 1]))},
                      write_back_rule(chain[i - 1]->place->step()));
    chain[i]->replace_history(history);
  }
  target.place().history_changes() = changes + 1;
}

}  // namespace fl
