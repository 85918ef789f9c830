#pragma once

#include <cuda.h>

#include "cuda/runtime/libraries.h"

/// Calls a function of the driver, and throws if it fails.
#define FUSELET_DRIVER(function, ...) \
  ::fl::cuda::check(FUSELET_IMPORT(Driver, function)(__VA_ARGS__), #function)

namespace fl::cuda {

[[noreturn]] void raise_driver_error(CUresult result, const char* call);

inline void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    raise_driver_error(result, call);
}

/// The driver does not survive a fork, so the child must not call it at all.
bool in_forked_child();
void require_unforked();

inline CUdeviceptr device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

/// Makes a context current on this thread, and then restores the one that another library may rely on.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context);
  CurrentContext(const CurrentContext&) = delete;
  ~CurrentContext();
};

}  // namespace fl::cuda
