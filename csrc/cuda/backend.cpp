#include "cuda/backend.h"

#include <atomic>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/executable.h"
#include "cuda/runtime/profile.h"
#include "cuda/runtime/uploader.h"

namespace fl::cuda {
namespace {

/// Far enough for a weight gradient to finish beside the next layer's backward pass.
constexpr int kReuseDistance = 6;

class GpuBackend : public Gpu {
 public:
  GpuBackend(Context& context, Profiler* profiler)
      : context_(context), profiler_(profiler), uploader_(context) {
    FUSELET_DRIVER(cuEventCreate, &handover_, CU_EVENT_DISABLE_TIMING);
  }

  Traits traits() const override {
    return {.defers_checks = true,
            .costly_steps = true,
            .native_bfloat16 = true,
            .reuse_distance = kReuseDistance};
  }
  uint64_t configuration() const override { return is_on(profiler_); }
  int64_t memory_bytes() const override { return context_.memory_bytes; }

  std::byte* allocate(int64_t bytes) override {
    const CurrentContext current(context_.handle);
    return context_.try_allocate(bytes);
  }

  void release(std::byte* address, int64_t) noexcept override {
    try {
      const CurrentContext current(context_.handle);
      context_.release(address);
    } catch (const Error&) {
      // After a fork or a fault the driver can free nothing, and the next call reports why.
    }
  }

  void upload(std::byte* device, const std::byte* host, int64_t bytes) override {
    const CurrentContext current(context_.handle);
    uploader_.upload(device, host, bytes);
  }

  void download(std::byte* host, const std::byte* device, int64_t bytes) override {
    const CurrentContext current(context_.handle);
    FUSELET_DRIVER(cuMemcpyDtoHAsync, host, device_pointer(device), bytes, context_.stream);
    context_.synchronize();
  }

  std::unique_ptr<Executable> compile(const Plan& plan) override {
    const CurrentContext current(context_.handle);
    std::vector<Commands> steps;
    for (const Step& step : plan.steps)
      std::visit([&](const auto& kind) { lower(kind, steps.emplace_back(plan, context_.info)); }, step);
    if (is_on(profiler_)) return make_timed_executable(context_, plan, std::move(steps), *profiler_);
    return make_executable(context_, plan, std::move(steps));
  }

  void synchronize() override {
    if (in_forked_child()) return;  // It can have queued nothing, and may go on using the CPU.
    const CurrentContext current(context_.handle);
    context_.synchronize();
  }

  std::optional<CheckFailure> take_failure() override {
    if (in_forked_child()) return std::nullopt;
    FailureReport& report = *context_.failure_report;
    if (!std::atomic_ref(report.ready).load()) return std::nullopt;
    const CurrentContext current(context_.handle);
    context_.synchronize();
    const FailureReport taken = std::exchange(report, {});
    FUSELET_DRIVER(cuMemsetD8Async, device_pointer(context_.status) + offsetof(Status, failed), 0,
                   sizeof(Status::failed), context_.stream);
    return CheckFailure{static_cast<int>(taken.kind), taken.value, taken.bound,
                        static_cast<uint64_t>(taken.serial)};
  }

  DeviceReport report() const override {
    const CurrentContext current(context_.handle);
    size_t free, total;
    FUSELET_DRIVER(cuMemGetInfo, &free, &total);
    return {context_.name,
            context_.info.architecture,
            static_cast<int64_t>(free),
            static_cast<int64_t>(total),
            context_.kernels.compilations(),
            context_.graphs_captured,
            context_.graphs_launched};
  }

  StreamHandle stream() const override { return reinterpret_cast<StreamHandle>(context_.stream); }

  void order_before(StreamHandle other) override {
    const CurrentContext current(context_.handle);
    FUSELET_DRIVER(cuEventRecord, handover_, context_.stream);
    FUSELET_DRIVER(cuStreamWaitEvent, reinterpret_cast<CUstream>(other), handover_, 0);
  }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    const CurrentContext current(context_.handle);
    FUSELET_DRIVER(cuMemcpyDtoDAsync, device_pointer(to), device_pointer(from), bytes, context_.stream);
    const std::lock_guard lock(context_.capture_mutex);
    FUSELET_DRIVER(cuEventRecord, handover_, context_.stream);
    FUSELET_DRIVER(cuCtxWaitEvent, context_.handle, handover_);
  }

  void order_after_others() override {
    const CurrentContext current(context_.handle);
    const std::lock_guard lock(context_.capture_mutex);
    FUSELET_DRIVER(cuCtxRecordEvent, context_.handle, handover_);
    FUSELET_DRIVER(cuStreamWaitEvent, context_.stream, handover_, 0);
  }

  void synchronize_device() override {
    const CurrentContext current(context_.handle);
    const std::lock_guard lock(context_.capture_mutex);
    FUSELET_DRIVER(cuCtxSynchronize);
  }

 private:
  Context& context_;
  Profiler* profiler_;
  Uploader uploader_;
  CUevent handover_;
};

}  // namespace

std::unique_ptr<Gpu> make_backend(int index, Profiler* profiler) {
  Context& context = Context::of_device(index);
  const CurrentContext current(context.handle);
  return std::make_unique<GpuBackend>(context, profiler);
}

}  // namespace fl::cuda

const fl::cuda::Exports fuselet_cuda_exports{fl::cuda::set_library_directories, fl::cuda::device_count,
                                             fl::cuda::make_backend};
