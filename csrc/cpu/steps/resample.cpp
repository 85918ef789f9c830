#include "cpu/steps/routines.h"
#include "cpu/steps/separable.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class Resample final : public Kernel {
 public:
  Resample(const RoutineStep& step, int threads)
      : step_(step), separable_(step.attributes_as<ResampleAttributes>(), threads) {}

  int64_t workspace_bytes() const override { return separable_.workspace_bytes(); }

  void run(const Frame& frame) const override {
    const SparseMatrix<T> matrices{frame.at<int64_t>(step_.inputs[1]), frame.at<int64_t>(step_.inputs[2]),
                                   frame.at<T>(step_.inputs[3])};
    separable_.for_each_patch(frame.workspace, [&](Patch patch, std::byte* scratch) {
      separable_.blend(matrices, frame.at<T>(step_.inputs[0]), frame.at<T>(step_.results[0]), patch, scratch);
    });
  }

 private:
  const RoutineStep& step_;
  Separable<T> separable_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Resample>, const RoutineStep& step, int threads) {
  if (step.dtype == DType::Float32) return std::make_unique<Resample<float>>(step, threads);
  return std::make_unique<Resample<double>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
