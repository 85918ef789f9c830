#include "cpu/profile.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <string_view>

#include "graph/describe.h"

namespace fl::cpu {
namespace {

/// A step's time in its latest runs. Their median ignores the first run's page faults, and other noise.
class StepTimes {
 public:
  explicit StepTimes(std::string label) : label(std::move(label)) {}

  void begin_run() { microseconds_[runs++ % kKept] = 0; }

  template <class F>
  void time(const F& body) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    body();
    microseconds_[(runs - 1) % kKept] +=
        std::chrono::duration<float, std::micro>(Clock::now() - start).count();
  }

  double median() const {
    std::vector<float> sorted(microseconds_, microseconds_ + std::min(runs, kKept));
    std::ranges::sort(sorted);
    return sorted.empty() ? 0 : sorted[(sorted.size() - 1) / 2];
  }

  std::string label;
  int64_t runs = 0;

 private:
  static constexpr int64_t kKept = 128;
  float microseconds_[kKept];
};

class TimedKernel final : public Kernel {
 public:
  TimedKernel(std::unique_ptr<Kernel> kernel, StepTimes& times) : kernel_(std::move(kernel)), times_(times) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  void run(const Frame& frame) const override {
    times_.begin_run();
    times_.time([&] { kernel_->run(frame); });
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  StepTimes& times_;
};

/// The first part stands for all, since they run side by side.
class TimedSlicedKernel final : public SlicedKernel {
 public:
  TimedSlicedKernel(std::unique_ptr<SlicedKernel> kernel, StepTimes& times)
      : kernel_(std::move(kernel)), times_(times) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  int64_t scratch_bytes() const override { return kernel_->scratch_bytes(); }
  int64_t efficient_images() const override { return kernel_->efficient_images(); }

  void prepare(const Frame& frame) const override {
    times_.begin_run();
    times_.time([&] { kernel_->prepare(frame); });
  }
  void run_slice(const Frame& frame, const Slice& slice) const override {
    if (slice.part > 0) return kernel_->run_slice(frame, slice);
    times_.time([&] { kernel_->run_slice(frame, slice); });
  }
  void finish(const Frame& frame) const override {
    times_.time([&] { kernel_->finish(frame); });
  }

 private:
  std::unique_ptr<SlicedKernel> kernel_;
  StepTimes& times_;
};

}  // namespace

class PlanProfile {
 public:
  explicit PlanProfile(const Plan& plan) {
    for (const Step& step : plan.steps) steps.emplace_back("  " + describe(step));
    for (const Chain& chain : plan.chains)
      for (size_t step = chain.first; step < chain.end; ++step)
        steps[step].label[0] = step == chain.first ? '+' : '|';
  }

  double run_microseconds() const {
    double sum = 0;
    for (const StepTimes& step : steps) sum += step.median();
    return sum;
  }
  double total_microseconds() const { return run_microseconds() * steps[0].runs; }

  void print() const {
    const double run = run_microseconds();
    std::fprintf(stderr, "\nfuselet: a plan of %zu steps ran %lld times, in %.1f us each\n", steps.size(),
                 static_cast<long long>(steps[0].runs), run);
    for (const StepTimes& step : steps)
      std::fprintf(stderr, "%10.1f us %5.1f%%  %s\n", step.median(), 100 * step.median() / run,
                   step.label.c_str());
  }

  std::vector<StepTimes> steps;
};

namespace {

struct Report {
  ~Report() {
    double total = 0;
    for (const PlanProfile& plan : plans) total += plan.total_microseconds();
    for (const PlanProfile& plan : plans)
      if (plan.total_microseconds() > total / 100) plan.print();
  }

  std::list<PlanProfile> plans;
};

}  // namespace

PlanProfile* start_profile(const Plan& plan) {
  const char* setting = std::getenv("FUSELET_PROFILE");
  if (!setting || !*setting || std::string_view(setting) == "0" || plan.steps.empty()) return nullptr;
  static Report report;
  return &report.plans.emplace_back(plan);
}

std::unique_ptr<Kernel> timed(std::unique_ptr<Kernel> kernel, PlanProfile* profile, size_t step) {
  if (!profile) return kernel;
  return std::make_unique<TimedKernel>(std::move(kernel), profile->steps[step]);
}

std::unique_ptr<SlicedKernel> timed(std::unique_ptr<SlicedKernel> kernel, PlanProfile* profile, size_t step) {
  if (!profile) return kernel;
  return std::make_unique<TimedSlicedKernel>(std::move(kernel), profile->steps[step]);
}

}  // namespace fl::cpu
