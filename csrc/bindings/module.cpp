#include "bindings/api.h"

PYBIND11_MODULE(_core, module) {
  using namespace fl::bindings;
  module.doc() = "The native engine. Names, arguments and defaults are PyTorch's.";
  Api api(module);
  for (auto bind : {bind_types,    bind_runtime,     bind_tensor,    bind_autograd,   bind_creation,
                    bind_random,   bind_elementwise, bind_operators, bind_reductions, bind_shapes,
                    bind_indexing, bind_ordering,    bind_layers,    bind_windows,    bind_checks,
                    bind_updates,  bind_boltzmann,   bind_cuda,      bind_dlpack,     bind_inspection})
    bind(api);
  guard_calls(api);
}
