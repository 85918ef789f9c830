// Sorting, searching and running totals.
#include "ops/ordering.h"

#include "bindings/api.h"

namespace fl::bindings {

void bind_ordering(Api& api) {
  const auto dim = "dim"_a = -1, descending = "descending"_a = false, stable = "stable"_a = false;
  // Every sort is stable, and every top k is sorted.
  api.both(
      "sort",
      [result = ValuesAndIndices("sort")](const Tensor& x, int64_t axis, bool descending, bool) {
        return result(ops::sort("sort", x, axis, descending));
      },
      dim, descending, py::kw_only(), stable);
  api.both(
      "argsort",
      [](const Tensor& x, int64_t axis, bool descending, bool) {
        return ops::sort("argsort", x, axis, descending).second;
      },
      dim, descending, py::kw_only(), stable);
  api.both(
      "topk",
      [result = ValuesAndIndices("topk")](const Tensor& x, int64_t count, int64_t axis, bool largest, bool) {
        return result(ops::sort("topk", x, axis, largest, count));
      },
      "k"_a, dim, "largest"_a = true, "sorted"_a = true);
  api.function("_searchsorted", &ops::searchsorted, "sorted"_a, "values"_a, "right"_a);

  for (const auto& [name, op] : {std::pair{"cumsum", &ops::cumsum}, {"cumprod", &ops::cumprod}})
    api.with_in_place(name, op, "dim"_a, py::kw_only(), "dtype"_a = py::none());
  for (const auto& [name, op] : {std::pair{"cummax", &ops::cummax}, {"cummin", &ops::cummin}})
    api.both(
        name,
        [op = op, result = ValuesAndIndices(name)](const Tensor& x, int64_t axis) {
          return result(op(x, axis));
        },
        "dim"_a);
}

}  // namespace fl::bindings
