// The exchanges of parallel tempering, which cost next to nothing beside the sweeps between them.
#include "cpu/steps/routines.h"
#include "formulas/gibbs.h"
#include "graph/routines/gibbs.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class Exchange final : public Kernel {
 public:
  explicit Exchange(const RoutineStep& step) : step_(step) {}

  void run(const Frame& frame) const override {
    const auto [ladders, rungs] = step_.attributes_as<ExchangeAttributes>();
    const uint64_t seed = frame.arguments[step_.first_argument].integer;
    const uint64_t counter = frame.arguments[step_.first_argument + 1].integer;
    T* swapped = frame.at<T>(step_.results[1]);
    for (int64_t i = 0; i < ladders; ++i)
      formulas::exchange(frame.at<T>(step_.inputs[0]), frame.at<double>(step_.inputs[1]) + i * rungs, rungs,
                         {formulas::philox(seed, counter + i)},
                         frame.at<int64_t>(step_.results[0]) + i * rungs,
                         swapped ? swapped + i * (rungs - 1) : nullptr);
  }

 private:
  const RoutineStep& step_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Exchange>, const RoutineStep& step, int) {
  if (step.dtype == DType::Float64) return std::make_unique<Exchange<double>>(step);
  return std::make_unique<Exchange<float>>(step);
}

}  // namespace fl::cpu::FUSELET_ISA
