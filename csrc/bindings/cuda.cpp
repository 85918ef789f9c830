// Loads the CUDA back end on first use.
#include <dlfcn.h>

#include "bindings/api.h"
#include "cuda/backend.h"
#include "graph/evaluate.h"

namespace fl::bindings {
namespace {

const cuda::Exports& cuda_exports() {
  static const cuda::Exports* loaded = nullptr;
  if (loaded) return *loaded;
  const auto [path, directories] = py::module_::import("fuselet.cuda")
                                       .attr("_locate_libraries")()
                                       .cast<std::pair<std::string, std::vector<std::string>>>();
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* symbol = library ? dlsym(library, "fuselet_cuda_exports") : nullptr;
  if (!symbol) fail(ErrorKind::Runtime, "cannot load the CUDA back end: ", dlerror());
  loaded = static_cast<const cuda::Exports*>(symbol);
  loaded->set_library_directories(directories);
  return *loaded;
}

py::dict report(Device device) {
  const cuda::DeviceReport facts = cuda::gpu_of(device).report();
  return py::dict("name"_a = facts.name, "architecture"_a = facts.architecture,
                  "free_bytes"_a = facts.free_bytes, "total_bytes"_a = facts.total_bytes,
                  "kernels_compiled"_a = facts.kernels_compiled, "graphs_captured"_a = facts.graphs_captured,
                  "graphs_launched"_a = facts.graphs_launched);
}

void synchronize_device(Device device) {
  cuda::Gpu& gpu = cuda::gpu_of(device);
  evaluate(device);
  wait_for(device, [&](Backend&) { gpu.synchronize_device(); });
}

}  // namespace

void bind_cuda(Api& api) {
  register_backend(DeviceKind::Cuda,
                   [](int index) { return cuda_exports().make_backend(index, &profiler()); });
  api.function("cuda_device_count", [] { return cuda_exports().device_count(); });
  api.function("cuda_report", &report, "device"_a);
  api.function("cuda_stream", [](Device device) { return cuda::gpu_of(device).stream(); }, "device"_a);
  api.function("cuda_synchronize", &synchronize_device, "device"_a);
}

}  // namespace fl::bindings
