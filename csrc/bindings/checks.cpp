// Guards on the contents of tensors, for the losses and metrics that are written in Python.
#include "bindings/api.h"
#include "ops/checked.h"

namespace fl::bindings {
namespace {

CheckKind check_named(std::string_view name) {
  using enum CheckKind;
  const std::pair<const char*, CheckKind> kNames[] = {
      {"cross_entropy", Label}, {"nll_loss", LikelihoodLabel},   {"multi_margin_loss", MarginLabel},
      {"metric", MetricLabel},  {"unit interval", UnitInterval}, {"variance", Variance}};
  for (const auto& [known, kind] : kNames)
    if (name == known) return kind;
  fail(ErrorKind::Value, "checked: there is no check '", name, "'");
}

}  // namespace

void bind_checks(Api& api) {
  api.function(
      "checked",
      [](const Tensor& valid, std::string_view what) {
        require(valid.dtype() == DType::Bool, "checked: expected a bool tensor, got ", valid.dtype());
        return ops::guarded(valid, valid, check_named(what));
      },
      "valid"_a, "what"_a);
  api.function(
      "_checked_labels",
      [](const std::string& op, const Tensor& labels, int64_t classes, std::optional<int64_t> ignored) {
        return ops::checked_indices(op.c_str(), labels, {check_named(op), classes, false, ignored},
                                    labels.device())
            .indices;
      },
      "op"_a, "labels"_a, "classes"_a, "ignore_index"_a = py::none());
}

}  // namespace fl::bindings
