// `x[...]`. Integers, slices and new axes make a view. The tensors among the subscripts then pick from that
// view.
#include "core/layout.h"
#include "graph/transfer.h"
#include "ops/checked.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

bool is_mask(const Tensor& tensor) { return tensor.dtype() == DType::Bool || tensor.dtype() == DType::UInt8; }

size_t axes_consumed(const Subscript& subscript) {
  if (const auto* tensor = std::get_if<Tensor>(&subscript)) return is_mask(*tensor) ? tensor->rank() : 1;
  return std::holds_alternative<int64_t>(subscript) || std::holds_alternative<Span>(subscript);
}

Range range_of(const Span& span, int axis, int64_t size) {
  if (span.step <= 0) fail(ErrorKind::Value, "indexing: a slice's step must be positive, got ", span.step);
  const auto bounded = [&](int64_t position) {
    return std::clamp<int64_t>(position < 0 ? position + size : position, 0, size);
  };
  const int64_t start = bounded(span.start), stop = bounded(span.stop);
  return {axis, start, stop > start ? (stop - start - 1) / span.step + 1 : 0, span.step};
}

// An index or a mask, and the first axis of the view that it applies to.
struct Selector {
  int axis;
  Tensor tensor;
};

struct Selection {
  Tensor view;
  std::vector<Selector> selectors;
};

void add_selector(Selection& selection, int& axis, Tensor tensor) {
  if (is_floating(tensor.dtype()))
    fail(ErrorKind::Index, "indexing: expected an integer or bool tensor, got ", tensor.dtype());
  if (!tensor.device().is_cpu()) require_same_device("indexing", {selection.view, tensor});
  if (!is_mask(tensor) && tensor.rank() == 0) {
    const Value index = to_host(cast(tensor.value(), DType::Int64));
    selection.view = select(selection.view, axis, *elements<int64_t>(index));
    return;
  }
  if (tensor.rank() == 0) {
    selection.view = unsqueeze(selection.view, axis);
    tensor = reshape(tensor, {1});
  }
  if (is_mask(tensor) &&
      !std::equal(tensor.shape().begin(), tensor.shape().end(), selection.view.shape().begin() + axis))
    fail(ErrorKind::Index, "indexing: a mask of shape ", tensor.shape(), " does not match shape ",
         selection.view.shape(), " at dimension ", axis);
  selection.selectors.push_back({axis, tensor});
  axis += axes_consumed(tensor);
}

Selection apply_basic(const Tensor& x, const std::vector<Subscript>& subscripts) {
  size_t consumed = 0, ellipses = 0;
  for (const Subscript& subscript : subscripts) {
    consumed += axes_consumed(subscript);
    ellipses += std::holds_alternative<Ellipsis>(subscript);
  }
  if (consumed > x.rank())
    fail(ErrorKind::Index, "indexing: too many indices (", consumed, ") for shape ", x.shape());
  if (ellipses > 1) fail(ErrorKind::Index, "indexing: an index can have only one ellipsis");

  Selection selection{x};
  Tensor& view = selection.view;
  int axis = 0;
  for (const Subscript& subscript : subscripts) {
    if (const auto* index = std::get_if<int64_t>(&subscript)) {
      view = select(view, axis, *index);
    } else if (const auto* span = std::get_if<Span>(&subscript)) {
      const Range range = range_of(*span, axis, view.shape()[axis]);
      if (range.length != view.shape()[axis++]) view = slice(view, range);
    } else if (const auto* tensor = std::get_if<Tensor>(&subscript)) {
      add_selector(selection, axis, *tensor);
    } else if (std::holds_alternative<NewAxis>(subscript)) {
      view = unsqueeze(view, axis++);
    } else {
      axis += x.rank() - consumed;
    }
  }
  return selection;
}

// The picked axes brought together and merged into one, with a single index along it.
class Picking {
 public:
  explicit Picking(const Selection& selection) {
    const Tensor& view = selection.view;
    std::vector<int64_t> picked;
    Tensor flat;
    const auto add = [&](int axis, const Tensor& valid) {
      picked.push_back(axis);
      flat = flat ? flat * view.shape()[axis] + valid : valid;
    };
    for (const auto& [axis, tensor] : selection.selectors) {
      if (is_mask(tensor)) {
        const Tensor found = to(nonzero(tensor), view.device());
        for (int i = 0; i < int(tensor.rank()); ++i) add(axis + i, select(found, 1, i));
      } else {
        add(axis, checked_indices("indexing", tensor, {CheckKind::Indexing, view.shape()[axis], true},
                                  view.device())
                      .indices);
      }
    }

    // As in NumPy, the picks stay where their axes were if those are neighbours, and otherwise come first.
    axis_ = picked.back() - picked[0] + 1 == int64_t(picked.size()) ? picked[0] : 0;
    Axes destinations;
    for (size_t i = 0; i < picked.size(); ++i) destinations.push_back(axis_ + i);
    const Axes sources(picked.begin(), picked.end());
    gathered_ = sources == destinations ? view : movedim(view, sources, destinations);
    table_ = flatten(gathered_, axis_, destinations.back());

    items_shape_ = result_shape = table_.shape();
    Shape aligned(table_.rank(), 1);
    items_shape_[axis_] = aligned[axis_] = flat.size();
    index_ = reshape(flat, aligned);
    result_shape.erase_at(axis_);
    for (size_t i = 0; i < flat.rank(); ++i) result_shape.insert_at(axis_ + i, flat.shape()[i]);
  }

  Tensor read() const {
    const Tensor items = take(table_, axis_, index_, items_shape_);
    return result_shape == items_shape_ ? items : reshape(items, result_shape);
  }

  void write(const Tensor& values) && {
    const Tensor items = reshape(expand(values, result_shape), items_shape_);
    Tensor written = put(std::exchange(table_, {}), axis_, index_, items, false);
    if (written.shape() != gathered_.shape()) written = reshape(written, gathered_.shape());
    update("indexing", gathered_, std::move(written));
  }

  Shape result_shape;

 private:
  int axis_;
  Tensor gathered_, table_, index_;
  Shape items_shape_;
};

// As in NumPy, an assigned value may have extra leading axes of size 1.
Tensor without_leading_ones(const Tensor& value, size_t rank) {
  Shape shape = value.shape();
  while (shape.size() > rank && shape[0] == 1) shape.erase_at(0);
  return shape.size() == value.rank() ? value : reshape(value, shape);
}

}  // namespace

Tensor get_item(const Tensor& x, const std::vector<Subscript>& subscripts) {
  const Selection selection = apply_basic(x, subscripts);
  if (!selection.selectors.empty()) return Picking(selection).read();
  return selection.view.is(x) ? view_as_shape(x, x.shape()) : selection.view;
}

void set_item(const Tensor& x, const std::vector<Subscript>& subscripts, const Operand& value) {
  const Selection selection = apply_basic(x, subscripts);
  const Tensor& view = selection.view;
  if (selection.selectors.empty()) {
    overwrite("indexing", view,
              value.tensor ? Operand(without_leading_ones(value.tensor, view.rank())) : value);
    return;
  }
  const Tensor values =
      value.tensor ? as_tensor(value, x.dtype(), x.device()) : full({}, value.number, x.dtype(), x.device());
  if (const auto& [axis, mask] = selection.selectors[0];
      selection.selectors.size() == 1 && is_mask(mask) && values.rank() == 0) {
    // One value under a mask needs no positions, and so no evaluation.
    Shape aligned = mask.shape();
    aligned.resize(view.rank() - axis, 1);
    update("indexing", view,
           masked_fill(view, reshape(as_tensor(mask, DType::Bool, x.device()), aligned), values));
    return;
  }
  Picking picking(selection);
  const Tensor fitted = without_leading_ones(values, picking.result_shape.size());
  require(broadcasts_to(fitted.shape(), picking.result_shape), "indexing: shape ", values.shape(),
          " does not broadcast to ", picking.result_shape);
  std::move(picking).write(fitted);
}

}  // namespace fl::ops
