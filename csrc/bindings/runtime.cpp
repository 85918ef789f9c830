// Errors, the GIL and Ctrl-C, and the engine's settings.
#include "graph/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "autograd/precision.h"
#include "bindings/api.h"
#include "cpu/backend.h"
#include "graph/describe.h"
#include "graph/evaluate.h"
#include "graph/host.h"
#include "ops/work.h"

namespace fl::bindings {
namespace {

void translate_error(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* const types[] = {PyExc_RuntimeError, PyExc_ValueError,  PyExc_TypeError,
                               PyExc_IndexError,   PyExc_MemoryError, PyExc_ZeroDivisionError};
    PyErr_SetString(types[static_cast<int>(error.kind())], error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "out of memory on cpu");
  }
}

// Python ends a daemon thread that wants the GIL during shutdown by unwinding its stack, which would run our
// destructors without the GIL. Such a thread waits here for the process to exit instead.
void take_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

void run_without_gil(const std::function<void()>& work) {
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    take_gil(state);
    throw;
  }
  take_gil(state);
}

unsigned long main_thread;

// A handler of the user's own may want tensors, such as for a checkpoint, so it waits until the plan is done.
void poll_for_interrupt() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const py::gil_scoped_acquire gil;
  if (!PyOS_InterruptOccurred()) return;
  const py::module_ signal = py::module_::import("signal");
  if (!signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"))) return PyErr_SetInterrupt();
  PyErr_SetNone(PyExc_KeyboardInterrupt);
  throw py::error_already_set();
}

py::dict statistics(Device device) {
  const Runtime& runtime = runtime_of(device);
  return py::dict("plans_cached"_a = runtime.plans.size(), "plans_built"_a = runtime.plans.insertions(),
                  "plans_run"_a = runtime.launches, "pending_nodes"_a = runtime.pending_count,
                  "arena_bytes"_a = runtime.arena ? runtime.arena->capacity() : 0,
                  "bytes_in_use"_a = runtime.pool.bytes_in_use(),
                  "bytes_cached"_a = runtime.pool.bytes_cached(),
                  "bytes_private"_a = runtime.backend->private_bytes());
}

std::string describe_last_plan(Device device) {
  const auto lock = lock_backends();
  const CachedPlan* cached = runtime_of(device).plans.latest();
  return cached ? describe(cached->planned.plan) : "";
}

void bind_cpu_settings(Api& api) {
  api.function("get_num_threads", &cpu::thread_count);
  api.function("set_num_threads", [](int count) {
    const auto lock = lock_backends();
    cpu::set_thread_count(count);
  });
  api.function("instruction_set", &cpu::instruction_set);
  api.function("instruction_sets", &cpu::instruction_sets);
  api.function("set_instruction_set", [](const std::string& name) {
    const auto lock = lock_backends();
    cpu::set_instruction_set(name);
  });
}

void bind_precision(Api& api) {
  api.function("autocast_dtype", [](Device device) { return autocast_state()[device.kind]; });
  api.function("set_autocast_dtype", [](Device device, std::optional<DType> dtype) {
    if (dtype && !is_floating(*dtype))
      fail(ErrorKind::Value, "autocast: expected a floating-point dtype, got ", *dtype);
    autocast_state()[device.kind] = dtype;
  });
  api.function("allow_tf32", [] { return std::pair(tf32().matmul, tf32().conv); });
  api.function(
      "set_allow_tf32", [](bool matmul, bool conv) { tf32() = {matmul, conv}; }, "matmul"_a, "conv"_a);
}

}  // namespace

void bind_runtime(Api& api) {
  py::register_local_exception_translator(translate_error);
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  host() = {run_without_gil, poll_for_interrupt};
  register_backend(DeviceKind::Cpu, [](int) { return cpu::make_backend(&profiler()); });

  api.function("evaluate", &evaluate_all);
  api.function("undo_on_failure", [](const py::function& action) {
    undo_on_failure([action](Device device) { action(device); });
  });
  api.function("synchronize", &synchronize);
  api.function("empty_cache", &release_cached_memory);
  api.function("statistics", &statistics, "device"_a = kCpu);
  api.function("describe_last_plan", &describe_last_plan, "device"_a = kCpu);
  api.function("take_multiply_adds", [] { return std::exchange(ops::recorded_multiply_adds, 0); });
  bind_cpu_settings(api);
  bind_precision(api);
}

}  // namespace fl::bindings
