#include "cpu/backend.h"

#include <cstring>
#include <utility>

#include "cpu/dispatch.h"
#include "cpu/float_mode.h"
#include "cpu/map/routines.h"
#include "cpu/memory.h"
#include "cpu/threads.h"

namespace fl::cpu {
namespace {

/// What all of a back end's plans share.
struct SharedState {
  Workspace workspace;
  std::optional<CheckFailure> failure;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Plan& plan, SharedState& shared) : shared_(shared), first_commit_(plan.first_commit) {
    for (const Step& step : plan.steps) {
      kernels_.push_back(kernel_set().make(step, thread_count()));
      workspace_bytes_ = std::max(workspace_bytes_, kernels_.back()->workspace_bytes());
    }
  }

  void run(const Launch& launch) override {
    const Frame frame{launch.addresses.data(), launch.arguments.data(),
                      shared_.workspace.reserve(workspace_bytes_)};
    try {
      const InterruptScope interrupts(launch.poll);
      run_kernels(frame, {0, first_commit_});
    } catch (const CheckError& error) {
      shared_.failure = error.failure;
      shared_.failure->serial = launch.serial;
      return;
    }
    run_kernels(frame, {first_commit_, std::ssize(kernels_)});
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
  std::vector<std::unique_ptr<Kernel>> kernels_;
  int64_t first_commit_;
  int64_t workspace_bytes_ = 0;
};

class CpuBackend final : public Backend {
 public:
  Traits traits() const override { return {}; }
  uint64_t configuration() const override { return uint64_t(thread_count()) << 8 | instruction_set_index(); }
  int64_t memory_bytes() const override { return physical_memory_bytes(); }

  std::byte* allocate(int64_t bytes) override { return allocate_memory(bytes); }
  void release(std::byte* address, int64_t bytes) noexcept override { release_memory(address, bytes); }
  void upload(std::byte* to, const std::byte* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void download(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  std::unique_ptr<Executable> compile(const Plan& plan) override {
    return std::make_unique<CpuExecutable>(plan, shared_);
  }
  void synchronize() override {}
  std::optional<CheckFailure> take_failure() override { return std::exchange(shared_.failure, std::nullopt); }

 private:
  SharedState shared_;
};

}  // namespace

std::unique_ptr<Backend> make_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace fl::cpu
