#include "cuda/commands.h"
#include "formulas/random.h"

namespace fl::cuda {

void lower(const GenerateStep& step, Commands& commands) {
  constexpr int kThreads = 256;
  constexpr const char* kHeader = "cuda/kernels/generate.cuh";
  if (step.sequence == Sequence::Count) {
    return commands.launch({kHeader, "count_up", kThreads}, {ceil_div(step.count, kThreads)},
                           {slot(step.out), integer(step.count)});
  }
  const int64_t counters = size_of(step.dtype) == 8 ? formulas::counters_for<2>(step.count)
                                                    : formulas::counters_for<4>(step.count);
  const bool bernoulli = step.sequence == Sequence::Bernoulli;
  commands.launch(
      {kHeader, instance("generate", type_name(step.dtype), step.sequence == Sequence::Normal), kThreads},
      {ceil_div(counters, kThreads)},
      {slot(step.out), integer(step.count), argument(step.seed), argument(step.counter),
       bernoulli ? argument(step.probability) : real(0)});
}

}  // namespace fl::cuda
