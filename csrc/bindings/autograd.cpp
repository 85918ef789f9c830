#include <set>

#include "autograd/backward.h"
#include "bindings/api.h"
#include "core/layout.h"
#include "ops/creation.h"

namespace fl::bindings {
namespace {

using MaybeTensors = std::vector<MaybeTensor>;

struct GradFunction {
  const char* name;
};

struct HookHandle {
  Ref<Hooks> hooks;
  int64_t key;
};

Tensors with_nulls(const MaybeTensors& tensors) {
  Tensors result;
  for (const MaybeTensor& tensor : tensors) result.push_back(or_null(tensor));
  return result;
}

Tensor tensor_or_null(py::handle object, const char* what) {
  return object.is_none() ? Tensor() : expect<Tensor>(object, what, "a tensor or None");
}

HookHandle register_hook(const Tensor& x, const py::function& hook) {
  static int64_t hooks_made = 0;
  require(x.requires_grad(), "register_hook: the tensor does not require a gradient");
  Ref<Hooks>& hooks = port_of(x.edge()).hooks;
  if (!hooks) hooks = make_ref<Hooks>();
  hooks->functions[++hooks_made] = [hook](const Tensor& grad) {
    return tensor_or_null(hook(grad), "a hook's result");
  };
  return {hooks, hooks_made};
}

// Takes the function by value, since it may run another pass that releases this node and its rule.
Tensor call_python_rule(py::function backward, const Backward& b, size_t input) {
  if (!b.memo.empty()) return b.memo[input];
  const GradNode& node = b.node();
  Tensors saved, grads;
  for (size_t i = 0; i < node.saved.size(); ++i) saved.push_back(b.saved(i));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Port& port = node.outputs[i];
    // Each gradient gets its own cell, in case the function changes it in place.
    grads.push_back(b.grad(i) ? Tensor(b.grad(i).value(), b.grad(i).edge())
                              : ops::full(port.shape, 0, port.dtype, port.device));
  }
  const size_t inputs = node.inputs.size();
  for (py::handle grad : backward(saved, grads)) b.memo.push_back(tensor_or_null(grad, node.name));
  require(b.memo.size() == inputs, node.name, ": backward returned ", b.memo.size(), " gradients for ",
          inputs, " tensors");
  for (size_t i = 0; i < node.inputs.size(); ++i)
    if (b.memo[i] && node.inputs[i])
      require(broadcasts_to(b.input(i).shape, b.memo[i].shape()), node.name,
              ": backward returned a gradient of shape ", b.memo[i].shape(), " for a tensor of shape ",
              b.input(i).shape);
  return b.memo[input];
}

Tensors attach_function(const std::string& name, const Tensors& inputs, const Tensors& outputs,
                        const MaybeTensors& saved, const py::function& backward) {
  if (!is_tracked(inputs)) return outputs;
  static auto& names = *new std::set<std::string>;
  const Ref<GradNode> node =
      make_grad_node(names.insert(name).first->c_str(), inputs, std::bind_front(call_python_rule, backward));
  for (const Tensor& tensor : with_nulls(saved)) {
    const auto is_it = [&](const Tensor& other) { return other.is(tensor); };
    save(*node, tensor);
    if (const auto output = std::ranges::find_if(outputs, is_it);
        output != outputs.end() && is_floating(tensor.dtype()) && std::ranges::none_of(inputs, is_it))
      node->saved.back().own_output = output - outputs.begin();
  }
  Tensors results;
  for (const Tensor& output : outputs) results.push_back(add_output(node, output.value()));
  return results;
}

// Data-parallel training averages the gradients here. Never destroyed, since Python is gone by then.
py::object& after_backward() {
  static py::object& action = *new py::object(py::none());
  return action;
}

// `inputs` is a tensor, or any iterable of tensors.
Tensors listed_inputs(const py::object& inputs) {
  Tensors listed(1);
  if (load(inputs, listed[0])) return listed;
  if (!py::isinstance<py::iterable>(inputs)) refuse("backward", "tensors as inputs", inputs);
  listed.clear();
  for (py::handle input : inputs) listed.push_back(expect<Tensor>(input, "backward", "tensors as inputs"));
  return listed;
}

void run_backward(const Tensors& outputs, const MaybeTensors& grads, std::optional<bool> retain_graph,
                  bool create_graph, const py::object& inputs) {
  const BackwardOptions options{retain_graph.value_or(create_graph), create_graph};
  if (inputs.is_none())
    backward(outputs, with_nulls(grads), options);
  else
    backward_into(outputs, with_nulls(grads), listed_inputs(inputs), options);
  if (const py::object action = after_backward(); !action.is_none()) action();
}

Tensors run_grad(const Tensors& outputs, const MaybeTensors& grads, const Tensors& inputs, bool retain_graph,
                 bool create_graph, bool allow_unused) {
  Tensors results = gradients(outputs, with_nulls(grads), inputs, {retain_graph, create_graph});
  for (size_t i = 0; i < results.size(); ++i)
    require(results[i] || allow_unused, "grad: the outputs do not depend on input ", i,
            "; pass allow_unused=True to get None for it");
  return results;
}

void bind_history(Api& api) {
  py::class_<GradFunction>(api.module, "_GradFunction")
      .def("name", [](GradFunction self) { return self.name; })
      .def("__repr__", [](GradFunction self) { return text('<', self.name, '>'); });
  py::class_<HookHandle>(api.module, "_HookHandle").def("remove", [](HookHandle& self) {
    self.hooks->functions.erase(self.key);
  });

  api.property(
      "requires_grad", +[](const Tensor& x) { return x.requires_grad(); },
      py::cpp_function([](const Tensor& x, bool wanted) { x.set_requires_grad(wanted); }));
  api.property(
      "grad", +[](const Tensor& x) { return x.grad(); },
      py::cpp_function([](const Tensor& x, py::handle grad) { x.set_grad(tensor_or_null(grad, "grad")); }));
  const auto detach = +[](const Tensor& x) { return x.detach(); };
  api.property("data", detach, py::cpp_function([](const Tensor& x, py::handle other) {
                 x.rebind(expect<Tensor>(other, "data", "a tensor"));
               }));
  api.property("is_leaf", +[](const Tensor& x) { return x.is_leaf(); });
  api.property(
      "grad_fn", +[](const Tensor& x) {
        return x.is_leaf() ? py::none() : py::cast(GradFunction{x.edge().node->name});
      });
  api.both("detach", detach);
  api.method("detach_", +[](const Tensor& x) { return x.drop_history(), x; });
  api.method(
      "requires_grad_", [](const Tensor& x, bool wanted) { return x.set_requires_grad(wanted), x; },
      "requires_grad"_a = true);
  api.method("retain_grad", [](const Tensor& x) { x.retain_grad(); });
  api.method("register_hook", &register_hook, "hook"_a);
}

void bind_passes(Api& api) {
  api.function("is_grad_enabled", &grad_enabled);
  api.function("set_grad_enabled", &set_grad_enabled);
  const auto retain_graph = "retain_graph"_a = py::none(), create_graph = "create_graph"_a = false,
             inputs = "inputs"_a = py::none();
  api.method(
      "backward",
      [](const Tensor& x, const MaybeTensor& gradient, std::optional<bool> retain_graph, bool create_graph,
         const py::object& inputs) { run_backward({x}, {gradient}, retain_graph, create_graph, inputs); },
      "gradient"_a = py::none(), retain_graph, create_graph, inputs);
  api.function("run_backward", &run_backward, "tensors"_a, "grad_tensors"_a, retain_graph, create_graph,
               inputs);
  api.function("after_backward", [](const py::object& action) { after_backward() = action; });
  api.function("run_grad", &run_grad, "outputs"_a, "grad_outputs"_a, "inputs"_a, "retain_graph"_a,
               "create_graph"_a, "allow_unused"_a);
  api.function("attach_function", &attach_function, "name"_a, "inputs"_a, "outputs"_a, "saved"_a,
               "backward"_a);
}

}  // namespace

void bind_autograd(Api& api) {
  bind_history(api);
  bind_passes(api);
}

}  // namespace fl::bindings
