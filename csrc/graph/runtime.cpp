#include "graph/runtime.h"

#include <array>

namespace fl {
namespace {

// Never destroyed: tensors may outlive static destructors, and a driver may be gone by then.
struct Registry {
  std::array<BackendFactory, 2> factories;
  std::vector<Runtime*> runtimes;
};

Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

Runtime* find_runtime(Device device) {
  for (Runtime* runtime : registry().runtimes)
    if (runtime->device == device) return runtime;
  return nullptr;
}

[[gnu::noinline]] Runtime& start_runtime(Device device) {
  const BackendFactory& factory = registry().factories[static_cast<int>(device.kind)];
  require(factory != nullptr, "this build has no back end for ", device);
  std::unique_ptr<Backend> backend = factory(device.index);
  // A factory that loads a module lets other threads run.
  if (Runtime* started = find_runtime(device)) return *started;
  return *registry().runtimes.emplace_back(new Runtime(device, std::move(backend)));
}

}  // namespace

Runtime::Runtime(Device device, std::unique_ptr<Backend> owned)
    : device(device),
      backend(std::move(owned)),
      traits(backend->traits()),
      memory_bytes(backend->memory_bytes()),
      pool(*backend, device) {}

Runtime& runtime_of(Device device) {
  Runtime* runtime = find_runtime(device);
  return runtime ? *runtime : start_runtime(device);
}

const std::vector<Runtime*>& active_runtimes() { return registry().runtimes; }

void register_backend(DeviceKind kind, BackendFactory factory) {
  registry().factories[static_cast<int>(kind)] = std::move(factory);
}

Backend& backend_of(Device device) { return *runtime_of(device).backend; }

}  // namespace fl
