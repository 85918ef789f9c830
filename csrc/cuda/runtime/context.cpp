#include "cuda/runtime/context.h"

#include <cstdlib>
#include <map>
#include <string_view>

#include "cuda/backend.h"
#include "cuda/runtime/driver.h"

namespace fl::cuda {
namespace {

constexpr int kOldestArchitecture = 80;
constexpr int64_t kArgumentSegmentBytes = 64 << 10;

bool switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return !value || std::string_view(value) != "0";
}

std::string device_name(CUdevice device) {
  char name[256];
  FUSELET_DRIVER(cuDeviceGetName, name, sizeof name, device);
  return name;
}

int64_t total_memory(CUdevice device) {
  size_t bytes;
  FUSELET_DRIVER(cuDeviceTotalMem, &bytes, device);
  return bytes;
}

DeviceInfo describe(int index, CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value;
    FUSELET_DRIVER(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  require(10 * major + minor >= kOldestArchitecture, device_name(device), " has compute capability ", major,
          ".", minor, ", and Fuselet needs 8.0 or later");
  return {index, 10 * major + minor, attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          switched_on("FUSELET_CUDA_LIBRARIES")};
}

CUstream make_stream() {
  CUstream stream;
  FUSELET_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

}  // namespace

Context& Context::of_device(int index) {
  require_unforked();
  const int count = device_count();
  require(index < count, "there is no cuda:", index, ", because this machine has ", count,
          count == 1 ? " GPU" : " GPUs");
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, Context*>;
  const std::lock_guard lock(mutex);
  Context*& context = contexts[index];
  if (!context) {
    CUdevice device;
    CUcontext handle;
    FUSELET_DRIVER(cuDeviceGet, &device, index);
    FUSELET_DRIVER(cuDevicePrimaryCtxRetain, &handle, device);
    const CurrentContext current(handle);
    context = new Context(index, device, handle);
  }
  return *context;
}

Context::Context(int index, CUdevice device, CUcontext handle)
    : handle(handle),
      name(device_name(device)),
      memory_bytes(total_memory(device)),
      info(describe(index, device)),
      uses_graphs(switched_on("FUSELET_CUDA_GRAPHS")),
      stream(make_stream()),
      upload_stream(make_stream()),
      capture_stream(make_stream()),
      kernels(info),
      argument_ring(stream, kArgumentSegmentBytes, kLargestArgumentBlock),
      argument_cursor(allocate_zeros(sizeof(std::byte*))),
      argument_block(allocate_zeros(kLargestArgumentBlock)),
      counters(allocate_zeros(kCounterCapacity * sizeof(unsigned))),
      status(allocate_zeros(sizeof(Status))) {
  void* report;
  FUSELET_DRIVER(cuMemHostAlloc, &report, sizeof(FailureReport), CU_MEMHOSTALLOC_DEVICEMAP);
  failure_report = new (report) FailureReport{};
  // With unified addressing, pinned memory has the same address on the GPU.
  const Status clear{failure_report, 0};
  const std::byte* head = argument_ring.head();
  FUSELET_DRIVER(cuMemcpyHtoDAsync, device_pointer(status), &clear, sizeof clear, stream);
  FUSELET_DRIVER(cuMemcpyHtoDAsync, device_pointer(argument_cursor), &head, sizeof head, stream);
  synchronize();
}

std::byte* Context::try_allocate(int64_t bytes) {
  CUdeviceptr address;
  const CUresult result = FUSELET_IMPORT(Driver, cuMemAlloc)(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "cuMemAlloc");
  return reinterpret_cast<std::byte*>(address);
}

std::byte* Context::allocate_zeros(int64_t bytes) {
  CUdeviceptr address;
  FUSELET_DRIVER(cuMemAlloc, &address, bytes);
  FUSELET_DRIVER(cuMemsetD8Async, address, 0, bytes, stream);
  return reinterpret_cast<std::byte*>(address);
}

void Context::release(std::byte* address) {
  const std::lock_guard lock(capture_mutex);
  synchronize();
  FUSELET_DRIVER(cuMemFree, device_pointer(address));
}

void Context::reserve_workspace(int64_t bytes) {
  if (bytes <= workspace_bytes) return;
  workspace_bytes = 0;
  if (workspace) release(std::exchange(workspace, nullptr));
  workspace = try_allocate(bytes + kBufferSlack);
  if (!workspace)
    fail(ErrorKind::Memory, "out of memory on cuda:", info.index, ": cannot allocate ", bytes,
         " bytes of workspace");
  workspace_bytes = bytes;
}

void Context::synchronize() { FUSELET_DRIVER(cuStreamSynchronize, stream); }

}  // namespace fl::cuda
