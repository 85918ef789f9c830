#include "cuda/runtime/profile.h"

#include "cuda/runtime/driver.h"

namespace fl::cuda {
namespace {

using Event = std::shared_ptr<CUevent_st>;

Event make_event(Context& context) {
  CUevent event;
  FUSELET_DRIVER(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return {event, [&context](CUevent event) {
            try {
              const CurrentContext current(context.handle);
              FUSELET_DRIVER(cuEventDestroy, event);
            } catch (const Error&) {
              // After a fork or a fault the driver can free nothing.
            }
          }};
}

Command recording(const Event& event) {
  return LibraryCall{{}, [event](CUstream stream, std::span<void* const>) {
                       FUSELET_DRIVER(cuEventRecord, event.get(), stream);
                     }};
}

class TimedExecutable final : public Executable {
 public:
  TimedExecutable(Context& context, const Plan& plan, std::vector<Commands> steps, Profiler& profiler)
      : context_(context),
        profiler_(profiler),
        profile_(std::make_shared<PlanProfile>(plan, Device{DeviceKind::Cuda, uint8_t(context.info.index)})) {
    for (Commands& step : steps)
      step.list.insert(step.list.begin(), recording(events_.emplace_back(make_event(context))));
    steps.back().list.push_back(recording(events_.emplace_back(make_event(context))));
    launches_ = make_executable(context, plan, std::move(steps), Capture::Never);
  }

  void run(const Launch& launch) override {
    launches_->run(launch);
    const CurrentContext current(context_.handle);
    context_.synchronize();
    for (size_t step = 0; step + 1 < events_.size(); ++step) {
      float milliseconds;
      FUSELET_DRIVER(cuEventElapsedTime, &milliseconds, events_[step].get(), events_[step + 1].get());
      profile_->microseconds[step] = 1000 * milliseconds;
    }
    profiler_.add_run(profile_);
  }

 private:
  Context& context_;
  Profiler& profiler_;
  std::shared_ptr<PlanProfile> profile_;
  std::vector<Event> events_;
  std::unique_ptr<Executable> launches_;
};

}  // namespace

std::unique_ptr<Executable> make_timed_executable(Context& context, const Plan& plan,
                                                  std::vector<Commands> steps, Profiler& profiler) {
  return std::make_unique<TimedExecutable>(context, plan, std::move(steps), profiler);
}

}  // namespace fl::cuda
