// All that the rest of the library sees of the CUDA back end, which is a separate shared library.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/error.h"
#include "graph/backend.h"
#include "graph/profile.h"

namespace fl::cuda {

/// A `CUstream` as DLPack passes it: 1 is the legacy default stream, and 2 the per-thread one.
using StreamHandle = uintptr_t;

struct DeviceReport {
  std::string name;
  int architecture;  ///< 90 for sm_90.
  int64_t free_bytes, total_bytes;
  int64_t kernels_compiled;  ///< By NVRTC, as opposed to found in the disk cache.
  int64_t graphs_captured, graphs_launched;
};

class Gpu : public Backend {
 public:
  virtual DeviceReport report() const = 0;
  /// The stream that all work is queued on.
  virtual StreamHandle stream() const = 0;
  /// Makes later work on `other` wait for all that is queued here.
  virtual void order_before(StreamHandle other) = 0;
  /// Makes later work here wait for all that other libraries have queued on this device.
  virtual void order_after_others() = 0;
  /// Queues a copy from another library's memory. Whatever anyone queues afterwards waits for it.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  /// Waits for the work of every library on this device.
  virtual void synchronize_device() = 0;
};

inline Gpu& gpu_of(Device device) {
  if (device.is_cpu()) fail(ErrorKind::Value, "expected a CUDA device, got ", device);
  return static_cast<Gpu&>(backend_of(device));
}

void set_library_directories(std::vector<std::string> directories);
/// Throws if there is no driver that we can use.
int device_count();
std::unique_ptr<Gpu> make_backend(int index, Profiler* profiler = nullptr);

struct Exports {
  decltype(&cuda::set_library_directories) set_library_directories;
  decltype(&cuda::device_count) device_count;
  decltype(&cuda::make_backend) make_backend;
};

}  // namespace fl::cuda

extern "C" __attribute__((visibility("default"))) const fl::cuda::Exports fuselet_cuda_exports;
