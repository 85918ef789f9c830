#include "cuda/runtime/driver.h"

#include <pthread.h>

#include "core/error.h"
#include "cuda/backend.h"

namespace fl::cuda {
namespace {

constexpr int kOldestDriver = 13000;

bool forked = false;

int start_driver() {
  int version = 0;
  FUSELET_DRIVER(cuDriverGetVersion, &version);
  require(version >= kOldestDriver, "the NVIDIA driver is too old: it supports CUDA ", version / 1000, ".",
          version % 1000 / 10, ", and Fuselet needs CUDA 13, which comes with driver 580");
  FUSELET_DRIVER(cuInit, 0);
  int count = 0;
  FUSELET_DRIVER(cuDeviceGetCount, &count);
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return count;
}

}  // namespace

void raise_driver_error(CUresult result, const char* call) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail(ErrorKind::Memory, "the GPU is out of memory in ", call);
  const char* description = nullptr;
  FUSELET_IMPORT(Driver, cuGetErrorString)(result, &description);
  fail(ErrorKind::Runtime, "CUDA error ", result, " in ", call, ": ", description ? description : "unknown");
}

bool in_forked_child() { return forked; }

void require_unforked() {
  require(!forked,
          "CUDA cannot be used in a process that was forked after CUDA had started; use the 'spawn' start "
          "method");
}

int device_count() {
  static const int count = start_driver();
  return count;
}

CurrentContext::CurrentContext(CUcontext context) {
  require_unforked();
  FUSELET_DRIVER(cuCtxPushCurrent, context);
}

CurrentContext::~CurrentContext() {
  CUcontext ours;
  FUSELET_IMPORT(Driver, cuCtxPopCurrent)(&ours);
}

}  // namespace fl::cuda
