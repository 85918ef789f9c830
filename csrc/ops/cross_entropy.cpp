#include "ops/cross_entropy.h"

#include "autograd/precision.h"
#include "ops/checked.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

// The kernel has no gradient of its own, so a pass that will be differentiated again spells it out.
Tensor row_gradients(const Tensor& logits, const Tensor& labels, const Tensor& grad) {
  if (!grad_enabled())
    return Tensor(record({Op::CrossEntropy, {}, logits.dtype(), logits.shape()}, logits.device(),
                         {logits.value(), labels.value(), grad.value()}));
  const Tensor column = unsqueeze(labels, 1),
               chosen = eq(positions(logits.shape()[1], 1, 2, logits.device()), column);
  return where(lt(column, 0), 0, (softmax(logits, 1) - to(chosen, logits.dtype())) * unsqueeze(grad, 1));
}

Tensor row_losses(const Tensor& logits, const Tensor& labels) {
  Value losses = record({Op::CrossEntropy, {}, logits.dtype(), labels.shape()}, logits.device(),
                        {logits.value(), labels.value()});
  return track("cross_entropy", std::move(losses), {logits}, {logits, labels},
               [](const Backward& b, size_t) { return row_gradients(b.saved(0), b.saved(1), b.grad()); });
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, int64_t ignored_label,
                     LossReduction reduction) {
  require_floating("cross_entropy", logits);
  require_same_device("cross_entropy", {logits, labels});
  require(logits.rank() > 0, "cross_entropy: the logits have no class dimension");
  const int class_axis = logits.rank() > 1;
  const int64_t classes = logits.shape()[class_axis];
  Shape expected = logits.shape();
  expected.erase_at(class_axis);
  if (labels.shape() != expected)
    fail(ErrorKind::Value, "cross_entropy: logits of shape ", logits.shape(), " need labels of shape ",
         expected, ", got ", labels.shape());

  const auto [valid, may_ignore] = checked_indices(
      "cross_entropy", labels, {CheckKind::Label, classes, false, ignored_label}, logits.device());
  const Tensor wide = widened(logits);
  const Tensor losses =
      logits.rank() == 2
          ? row_losses(wide, valid)
          : reshape(row_losses(reshape(movedim(wide, {class_axis}, {-1}), {labels.size(), classes}),
                               flatten(valid)),
                    expected);
  const auto reduced = [&, &valid = valid, may_ignore = may_ignore] {
    if (reduction == LossReduction::None) return losses;
    if (reduction == LossReduction::Sum) return sum(losses);
    return may_ignore ? sum(losses) / sum(ge(valid, 0)) : mean(losses);
  };
  return autocast_state()[logits.device().kind] ? reduced() : to(reduced(), logits.dtype());
}

}  // namespace fl::ops
