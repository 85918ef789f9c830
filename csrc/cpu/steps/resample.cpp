#include "cpu/steps/routines.h"
#include "cpu/steps/separable.h"
#include "cpu/steps/stacked_windows.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class Resample final : public Kernel {
 public:
  Resample(const RoutineStep& step, int threads)
      : step_(step),
        sizes_(step.attributes_as<ResampleAttributes>()),
        threads_(threads),
        separable_(sizes_, threads) {}

  int64_t workspace_bytes() const override {
    return std::max(separable_.workspace_bytes(), may_stack() * StackedWindows::workspace_bytes(threads_));
  }

  void run(const Frame& frame) const override {
    const SparseMatrix<T> matrices{frame.at<int64_t>(step_.inputs[1]), frame.at<int64_t>(step_.inputs[2]),
                                   frame.at<T>(step_.inputs[3])};
    T *const x = frame.at<T>(step_.inputs[0]), *const y = frame.at<T>(step_.results[0]);
    // The matrices are operands, so the choice has to wait until now.
    if constexpr (std::is_same_v<T, float>) {
      if (may_stack()) {
        const StackedWindows windows(matrices, sizes_, StackedWindows::Result::Sum, threads_);
        if (windows.cycles() < separable_.picking_cycles(matrices, false))
          return windows.run(x, y, nullptr, {}, frame.workspace);
      }
    }
    separable_.for_each_patch(frame.workspace, [&](Patch patch, std::byte* scratch) {
      separable_.blend(matrices, x, y, patch, scratch);
    });
  }

 private:
  bool may_stack() const {
    return std::is_same_v<T, float> && sizes_.channels == 1 && 2 * sizes_.batch >= kLanes<T>;
  }

  const RoutineStep& step_;
  const ResampleAttributes sizes_;
  const int threads_;
  Separable<T> separable_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Resample>, const RoutineStep& step, int threads) {
  if (step.dtype == DType::Float32) return std::make_unique<Resample<float>>(step, threads);
  return std::make_unique<Resample<double>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
