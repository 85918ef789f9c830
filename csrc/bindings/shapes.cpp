#include "bindings/api.h"
#include "core/layout.h"
#include "ops/index.h"
#include "ops/shape.h"

namespace fl::bindings {
namespace {

using SizedOp = Tensor (*)(const Tensor&, const Shape&);

// For ops that take sizes as separate arguments, as one sequence, or under a keyword.
auto with_sizes(const char* name, const char* keyword, SizedOp op) {
  return [=](const Tensor& x, const py::args& sizes, const py::kwargs& keywords) {
    if (keywords.empty()) return op(x, sizes_of(name, sizes));
    if (!sizes.empty() || keywords.size() > 1 || !keywords.contains(keyword))
      fail(ErrorKind::Type, name, ": expected only sizes, or ", keyword, "=");
    return op(x, expect<Shape>(keywords[keyword], name, "integer sizes"));
  };
}

Tensor reverse_axes(const Tensor& x) {
  Axes axes = row_major_order(x.rank());
  std::reverse(axes.begin(), axes.end());
  return ops::permute(x, axes);
}

py::tuple as_tuple(const std::vector<Tensor>& tensors) { return py::tuple(py::cast(tensors)); }

void bind_views(Api& api) {
  api.method("view", with_sizes("view", "size", ops::view_as_shape));
  api.method("expand", with_sizes("expand", "size", ops::expand));
  api.method("repeat", with_sizes("repeat", "repeats", ops::repeat));
  api.both("reshape", with_sizes("reshape", "shape", ops::reshape));
  api.both("permute", with_sizes("permute", "dims", ops::permute));
  api.both("flip", with_sizes("flip", "dims", ops::flip));
  api.both("broadcast_to", with_sizes("broadcast_to", "size", ops::expand));
  for (const auto& [name, op] : {std::pair<const char*, SizedOp>{"view_as", ops::view_as_shape},
                                 {"reshape_as", ops::reshape},
                                 {"expand_as", ops::expand}})
    api.method(
        name, [op = op](const Tensor& x, const Tensor& other) { return op(x, other.shape()); }, "other"_a);

  api.both("flatten", &ops::flatten, "start_dim"_a = 0, "end_dim"_a = -1);
  api.both("unflatten", &ops::unflatten, "dim"_a, "sizes"_a);
  api.both("squeeze", &ops::squeeze, "dim"_a = py::none());
  api.both("unsqueeze", &ops::unsqueeze, "dim"_a);
  api.both("transpose", &ops::transpose, "dim0"_a, "dim1"_a);
  api.both("movedim", &ops::movedim, "source"_a, "destination"_a);
  api.both("narrow", &ops::narrow, "dim"_a, "start"_a, "length"_a);
  api.both("select", &ops::select, "dim"_a, "index"_a);
  api.both(
      "t", +[](const Tensor& x) {
        require(x.rank() <= 2, "t: expected at most 2 dimensions, got shape ", x.shape());
        return reverse_axes(x);
      });
  api.property("T", &reverse_axes);
  api.property(
      "mT", +[](const Tensor& x) {
        require(x.rank() >= 2, "mT: expected at least 2 dimensions, got shape ", x.shape());
        return ops::transpose(x, -2, -1);
      });
}

void bind_joining(Api& api) {
  api.function("cat", &ops::cat, "tensors"_a, "dim"_a = 0);
  api.function("stack", &ops::stack, "tensors"_a, "dim"_a = 0);
  api.function("_roll", &ops::roll, "input"_a, "shift"_a, "dim"_a);
  api.function("constant_pad", &ops::constant_pad, "input"_a, "pad"_a, "value"_a = 0.0);
  api.both(
      "split",
      [](const Tensor& x, py::handle given, int64_t axis) {
        const Shape sizes = expect<Shape>(given, "split", "a size or a list of sizes");
        return as_tuple(sizes.size() != 1 || !PyIndex_Check(given.ptr()) ? ops::split(x, sizes, axis)
                                                                         : ops::split(x, sizes[0], axis));
      },
      "split_size"_a, "dim"_a = 0);
  api.both(
      "chunk",
      [](const Tensor& x, int64_t chunks, int64_t axis) { return as_tuple(ops::chunk(x, chunks, axis)); },
      "chunks"_a, "dim"_a = 0);
  api.both(
      "unbind", [](const Tensor& x, int64_t axis) { return as_tuple(ops::unbind(x, axis)); }, "dim"_a = 0);
}

}  // namespace

void bind_shapes(Api& api) {
  bind_views(api);
  bind_joining(api);
}

}  // namespace fl::bindings
