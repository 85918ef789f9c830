// What optimizers do to whole lists of parameters.
#include "bindings/api.h"
#include "ops/update_each.h"

namespace fl::bindings {
namespace {

// The default inputs of `update_each`. Read here, they cost no Python objects.
ops::Columns gradients_of(const ops::Columns& states) {
  require(!states.empty(), "update_each: expected at least one list of states");
  Tensors grads;
  for (const Tensor& parameter : states[0]) {
    grads.push_back(parameter.grad());
    require(bool(grads.back()), "update_each: a parameter has no gradient");
  }
  return {grads};
}

}  // namespace

void bind_updates(Api& api) {
  api.function(
      "update_each",
      [](const py::function& formula, const ops::Columns& states, const std::optional<ops::Columns>& inputs) {
        const auto call = [&](const Tensors& placeholders) {
          Tensors results;
          for (py::handle result : formula(*py::cast(placeholders)))
            results.push_back(expect<Tensor>(result, "update_each", "a formula that returns tensors"));
          return results;
        };
        ops::update_each(call, states, inputs ? *inputs : gradients_of(states));
      },
      "formula"_a, "states"_a, "inputs"_a = py::none());
  api.function(
      "with_grads",
      [](const py::iterable& tensors) {
        py::list kept;
        for (py::handle tensor : tensors)
          if (expect<Tensor>(tensor, "with_grads", "tensors").grad()) kept.append(tensor);
        return kept;
      },
      "tensors"_a);
  api.function(
      "clear_grads",
      [](const Tensors& tensors) {
        for (const Tensor& tensor : tensors) tensor.set_grad({});
      },
      "tensors"_a);
}

}  // namespace fl::bindings
