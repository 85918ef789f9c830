// The part of the driver API that the back end uses, on the host. It is as unhelpful as a GPU may be: work
// runs only once the host waits for it, a graph runs in the order least like that of its capture, new memory
// is full of NaN, and a page that faults follows each allocation.
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "core/shape.h"
#include "fibers.h"
#include "host_compiler.h"

using Work = std::function<void()>;

struct CUfunc_st : stand_in::HostKernel {};
struct CUmod_st : CUfunc_st {};
struct CUgraphNode_st {
  Work work;
  std::vector<CUgraphNode> after;
};
struct CUgraph_st {
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
};
struct CUgraphExec_st {
  std::vector<Work> order;
};
struct CUstream_st {
  CUgraph capture = nullptr;
  std::vector<CUgraphNode> frontier;
};
struct CUevent_st {
  int64_t flushes_needed = 0;
  bool is_timed = false;
  std::chrono::steady_clock::time_point reached;
};

namespace {

constexpr size_t kMemoryBytes = size_t{4} << 30;
/// A kernel is optimized once it has run about as long as that takes.
constexpr double kOptimizeAfterSeconds = 0.15;

std::recursive_mutex mutex;
std::vector<Work> queue;  // Of all streams.
int64_t flushes = 0;
std::vector<stand_in::HostKernel*> unloaded;
std::map<CUdeviceptr, std::pair<void*, size_t>> mappings;
size_t bytes_mapped = 0;
std::string fault;
thread_local int context_depth = 0;

int setting(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value ? std::atoi(value) : otherwise;
}

int most_shared_bytes() { return setting("STAND_IN_SHARED_KIB", stand_in::kSharedBytes >> 10) << 10; }

/// Runs the body of a call that needs a context.
template <class Body>
CUresult call(Body body) {
  const std::lock_guard lock(mutex);
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (fault.empty()) body();
  return fault.empty() ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}

template <class T>
CUresult answer(T* out, std::type_identity_t<T> value) {
  *out = value;
  return CUDA_SUCCESS;
}

void flush() {
  for (const Work& work : std::exchange(queue, {}))
    if (fault.empty()) work();
  ++flushes;
}

void submit(CUstream stream, Work work) {
  if (!stream->capture) return queue.push_back(std::move(work));
  auto& node = stream->capture->nodes.emplace_back(new CUgraphNode_st{std::move(work), stream->frontier});
  stream->frontier = {node.get()};
}

CUresult submit_copy(CUstream stream, auto to, auto from, size_t bytes) {
  return call([&] {
    submit(stream,
           [=] { std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes); });
  });
}

void load(std::span<stand_in::HostKernel* const> kernels, bool optimize) {
  if (!load_kernels(kernels, optimize)) fault = "the host compiler failed";
}

void run_grid(stand_in::HostKernel* kernel, const CUlaunchConfig& config, const void* parameter) {
  gridDim = {config.gridDimX, config.gridDimY, config.gridDimZ};
  blockDim = {config.blockDimX, 1, 1};
  const uint64_t plane = uint64_t{gridDim.x} * gridDim.y;
  for (uint64_t block = plane * gridDim.z; block-- > 0 && fault.empty();) {
    blockIdx = {unsigned(block % gridDim.x), unsigned(block % plane / gridDim.x), unsigned(block / plane)};
    std::memset(dynamic_shared_memory, 0xff, config.sharedMemBytes);
    const auto start = std::chrono::steady_clock::now();
    if (const char* reason = run_block(*kernel->entry, parameter)) fault = kernel->name + ": " + reason;
    kernel->seconds_run += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (!kernel->optimized && kernel->seconds_run > kOptimizeAfterSeconds) load({&kernel, 1}, true);
  }
}

void order_after_ancestors(CUgraphNode node, std::set<CUgraphNode>& placed, std::vector<Work>& order) {
  if (!placed.insert(node).second) return;
  for (CUgraphNode earlier : node->after) order_after_ancestors(earlier, placed, order);
  order.push_back(node->work);
}

}  // namespace

CUresult cuDriverGetVersion(int* version) {
  return answer(version, setting("STAND_IN_VERSION", CUDA_VERSION));
}
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return answer(text, fault.c_str()); }
CUresult cuDeviceGetCount(int* count) { return answer(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int index) { return answer(device, index); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return answer(bytes, kMemoryBytes); }

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::strncpy(name, "host stand-in", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(value, setting("STAND_IN_MAJOR", 9));
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return answer(value, 0);
    // Few, so that small cases take the paths that large ones take on a GPU.
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return answer(value, setting("STAND_IN_MULTIPROCESSORS", 6));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return answer(value, most_shared_bytes());
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return answer(context, nullptr); }
CUresult cuCtxPushCurrent(CUcontext) { return answer(&context_depth, context_depth + 1); }
CUresult cuCtxPopCurrent(CUcontext*) { return answer(&context_depth, context_depth - 1); }
CUresult cuCtxSynchronize() { return call(flush); }

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return call([&] { *stream = new CUstream_st; });
}
CUresult cuStreamQuery(CUstream) {
  const std::lock_guard lock(mutex);
  return queue.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuStreamSynchronize(CUstream) { return call(flush); }
// All streams share one queue.
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call([&] { *event = new CUevent_st{.is_timed = !(flags & CU_EVENT_DISABLE_TIMING)}; });
}
CUresult cuEventRecord(CUevent event, CUstream) {
  return call([&] {
    event->flushes_needed = flushes + 1;
    if (event->is_timed) queue.push_back([event] { event->reached = std::chrono::steady_clock::now(); });
  });
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  const std::lock_guard lock(mutex);
  if (flushes < end->flushes_needed) return CUDA_ERROR_NOT_READY;
  return answer(milliseconds,
                std::chrono::duration<float, std::milli>(end->reached - start->reached).count());
}
CUresult cuEventDestroy(CUevent event) {
  return call([&] { queue.push_back([event] { delete event; }); });
}

CUresult cuEventSynchronize(CUevent event) {
  return call([&] {
    if (flushes < event->flushes_needed) flush();
  });
}

CUresult cuCtxRecordEvent(CUcontext, CUevent event) { return cuEventRecord(event, nullptr); }
CUresult cuCtxWaitEvent(CUcontext, CUevent) { return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const std::lock_guard lock(mutex);
  if (bytes_mapped + bytes > kMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  return call([&] {
    const size_t page = getpagesize(), used = fl::round_up(bytes, 256), usable = fl::round_up(used, page);
    auto* memory =
        static_cast<char*>(mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(memory, usable, PROT_READ | PROT_WRITE);
    std::memset(memory, 0xff, usable);
    *address = reinterpret_cast<CUdeviceptr>(memory + usable - used);
    mappings[*address] = {memory, usable + page};
    bytes_mapped += usable + page;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call([&] {
    const auto [memory, bytes] = mappings.extract(address).mapped();
    munmap(memory, bytes);
    bytes_mapped -= bytes;
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call([&] { *free = (*total = kMemoryBytes) - bytes_mapped; });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return call([&] { *address = std::aligned_alloc(256, fl::round_up(bytes, 256)); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return submit_copy(stream, to, from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return submit_copy(stream, to, from, bytes);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return submit_copy(stream, to, from, bytes);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  return call([&] { submit(stream, [=] { std::memset(reinterpret_cast<void*>(to), byte, bytes); }); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call([&] { *module = new CUmod_st{{{.source = static_cast<const char*>(image)}}}; });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call([&] {
    module->name = name;
    unloaded.push_back(*function = module);
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call([&] {
    std::erase(unloaded, module);
    delete module;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return answer(value, 0); }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  const auto within = [](unsigned count, unsigned most) { return count >= 1 && count <= most; };
  if (!within(config->gridDimX, INT32_MAX) || !within(config->gridDimY, 65535) ||
      !within(config->gridDimZ, 65535) || !within(config->blockDimX, stand_in::kMostThreads) ||
      config->sharedMemBytes > most_shared_bytes())
    return CUDA_ERROR_INVALID_VALUE;
  return call([&] {
    load(std::exchange(unloaded, {}), false);
    if (!fault.empty()) return;
    const std::string parameter(static_cast<const char*>(parameters[0]), function->entry->parameter_bytes);
    submit(config->hStream, [=, config = *config] { run_grid(function, config, parameter.data()); });
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return call([&] { *stream = {new CUgraph_st}; });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call([&] { *graph = std::exchange(stream->capture, nullptr); });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                const CUgraphNode** nodes, const CUgraphEdgeData**, size_t* count) {
  *nodes = stream->frontier.data();
  return answer(count, stream->frontier.size());
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, const CUgraphEdgeData*,
                                           size_t count, unsigned flags) {
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream->frontier.clear();
  stream->frontier.insert(stream->frontier.end(), nodes, nodes + count);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call([&] {
    *executable = new CUgraphExec_st;
    std::set<CUgraphNode> placed;
    for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); ++node)
      order_after_ancestors(node->get(), placed, (*executable)->order);
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream) {
  return call([&] { queue.insert(queue.end(), executable->order.begin(), executable->order.end()); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { delete graph; });
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call([&] { delete executable; });
}
