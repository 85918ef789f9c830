#include "cpu/profile.h"

#include <chrono>

namespace fl::cpu {
namespace {

template <class F>
void add_time(float& microseconds, const F& body) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  body();
  microseconds += std::chrono::duration<float, std::micro>(Clock::now() - start).count();
}

class TimedKernel final : public Kernel {
 public:
  TimedKernel(std::unique_ptr<Kernel> kernel, float& microseconds)
      : kernel_(std::move(kernel)), microseconds_(microseconds) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  void run(const Frame& frame) const override {
    microseconds_ = 0;
    add_time(microseconds_, [&] { kernel_->run(frame); });
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  float& microseconds_;
};

/// The first part stands for all, since they run side by side.
class TimedSlicedKernel final : public SlicedKernel {
 public:
  TimedSlicedKernel(std::unique_ptr<SlicedKernel> kernel, float& microseconds)
      : kernel_(std::move(kernel)), microseconds_(microseconds) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  int64_t scratch_bytes() const override { return kernel_->scratch_bytes(); }
  int64_t efficient_images() const override { return kernel_->efficient_images(); }
  bool fetches_ahead() const override { return kernel_->fetches_ahead(); }

  void prepare(const Frame& frame) const override {
    microseconds_ = 0;
    add_time(microseconds_, [&] { kernel_->prepare(frame); });
  }
  void run_slice(const Frame& frame, const Slice& slice) const override {
    if (slice.part > 0) return kernel_->run_slice(frame, slice);
    add_time(microseconds_, [&] { kernel_->run_slice(frame, slice); });
  }
  void finish(const Frame& frame) const override {
    add_time(microseconds_, [&] { kernel_->finish(frame); });
  }

 private:
  std::unique_ptr<SlicedKernel> kernel_;
  float& microseconds_;
};

}  // namespace

std::unique_ptr<Kernel> timed(std::unique_ptr<Kernel> kernel, PlanProfile* profile, size_t step) {
  if (!profile) return kernel;
  return std::make_unique<TimedKernel>(std::move(kernel), profile->microseconds[step]);
}

std::unique_ptr<SlicedKernel> timed(std::unique_ptr<SlicedKernel> kernel, PlanProfile* profile, size_t step) {
  if (!profile) return kernel;
  return std::make_unique<TimedSlicedKernel>(std::move(kernel), profile->microseconds[step]);
}

}  // namespace fl::cpu
