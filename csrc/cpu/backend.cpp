#include "cpu/backend.h"

#include <cstring>
#include <utility>

#include "cpu/chains/chains.h"
#include "cpu/dispatch.h"
#include "cpu/fence.h"
#include "cpu/float_mode.h"
#include "cpu/kept.h"
#include "cpu/map/routines.h"
#include "cpu/memory.h"
#include "cpu/profile.h"
#include "cpu/recurrence/projections.h"
#include "cpu/threads.h"

namespace fl::cpu {
namespace {

/// What all of a back end's plans share.
struct SharedState {
  Workspace workspace;
  std::optional<CheckFailure> failure;
  Profiler* profiler = nullptr;
};

struct Settings {
  const KernelSet* kernels = nullptr;
  int threads = 0;

  std::unique_ptr<SlicedKernel> make_sliced(const Step& step, int64_t batch) const {
    return kernels->make_sliced(step, batch, threads);
  }
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Plan& plan, const Settings& settings, SharedState& shared)
      : shared_(shared), kernel_set_(*settings.kernels) {
    const auto& [kernels, threads] = settings;
    if (is_on(shared.profiler)) profile_ = std::make_shared<PlanProfile>(plan, kCpu);
    PlanProfile* profile = profile_.get();
    const SlicedKernelMaker make_sliced = [&](size_t step, int64_t batch) {
      const Step& work = plan.steps[step];
      return timed(fenced(settings.make_sliced(work, batch), plan, work, batch), profile, step);
    };
    auto chain = plan.chains.begin();
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      if (step < plan.first_commit) ++first_commit_;
      if (chain != plan.chains.end() && chain->first == step) {
        kernels_.push_back(make_chain_kernel(plan, *chain, threads, make_sliced));
        step = chain++->end - 1;
      } else {
        const Step& work = plan.steps[step];
        kernels_.push_back(timed(fenced(kernels->make(work, threads), plan, work), profile, step));
      }
      workspace_bytes_ = std::max(workspace_bytes_, kernels_.back()->workspace_bytes());
    }
  }

  void run(const Launch& launch) override {
    const Keeper keeper(launch, kernel_set_);
    const Frame frame{launch.addresses.data(), launch.arguments.data(),
                      shared_.workspace.reserve(workspace_bytes_), &keeper};
    try {
      const InterruptScope interrupts(launch.poll);
      run_kernels(frame, {0, first_commit_});
    } catch (const CheckError& error) {
      shared_.failure = error.failure;
      shared_.failure->serial = launch.serial;
      return;
    }
    run_kernels(frame, {first_commit_, std::ssize(kernels_)});
    if (profile_) shared_.profiler->add_run(profile_);
  }

 private:
  void run_kernels(const Frame& frame, Range range) const {
    const FloatMode mode = FloatMode::for_kernels();
    for (int64_t i = range.begin; i < range.end; ++i) {
      if (i > 0) check_interrupt();
      kernels_[i]->run(frame);
    }
  }

  SharedState& shared_;
  const KernelSet& kernel_set_;
  std::shared_ptr<PlanProfile> profile_;  ///< Null unless the kernels time themselves.
  std::vector<std::unique_ptr<Kernel>> kernels_;
  int64_t first_commit_ = 0;  ///< A position in `kernels_`.
  int64_t workspace_bytes_ = 0;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Profiler* profiler) { shared_.profiler = profiler; }

  Traits traits() const override {
    return {.long_epilogues = true,
            .prefers_row_major =
                [](const ConvStep& step, int64_t transposed_elements) {
                  return kernel_set().prefers_row_major(step, transposed_elements, thread_count());
                },
            .aligns_to_elements = true};
  }
  uint64_t configuration() const override {
    return uint64_t(thread_count()) << 9 | is_on(shared_.profiler) << 8 | instruction_set_index();
  }
  int64_t memory_bytes() const override { return physical_memory_bytes(); }

  std::byte* allocate(int64_t bytes) override { return allocate_memory(bytes); }
  void release(std::byte* address, int64_t bytes) noexcept override { release_memory(address, bytes); }
  int64_t private_bytes() const override { return shared_.workspace.bytes() + kept_bytes(); }
  void release_scratch() override { shared_.workspace.release(); }
  void upload(std::byte* to, const std::byte* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void download(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void arrange(Plan& plan) override {
    settings_ = {&kernel_set(), thread_count()};
    absorb_projections(plan, settings_.threads);
    form_chains(plan, settings_.threads,
                [&](size_t step, int64_t batch) { return settings_.make_sliced(plan.steps[step], batch); });
  }
  std::unique_ptr<Executable> compile(const Plan& plan) override {
    if (plan.chains.empty()) settings_ = {&kernel_set(), thread_count()};
    return std::make_unique<CpuExecutable>(plan, settings_, shared_);
  }
  void synchronize() override {}
  std::optional<CheckFailure> take_failure() override { return std::exchange(shared_.failure, std::nullopt); }

 private:
  SharedState shared_;
  /// Chains hold only for the settings that they were formed under, which another thread may since have
  /// changed.
  Settings settings_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Profiler* profiler) { return std::make_unique<CpuBackend>(profiler); }

}  // namespace fl::cpu
