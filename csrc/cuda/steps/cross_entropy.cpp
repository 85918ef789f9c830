#include <algorithm>

#include "cuda/commands.h"

namespace fl::cuda {

void lower(const CrossEntropyStep& step, Commands& commands) {
  const int lanes = step.classes <= 16 ? 8 : step.classes <= 512 ? 32 : 512;
  const int threads = std::max(lanes, 128);
  commands.launch(
      {"cuda/kernels/cross_entropy.cuh", instance("cross_entropy", type_name(step.dtype), lanes), threads},
      {ceil_div(step.rows, threads / lanes)},
      {slot(step.logits), slot(step.labels), slot(step.loss_grad), slot(step.out), integer(step.rows),
       integer(step.classes)});
}

}  // namespace fl::cuda
