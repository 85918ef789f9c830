#include "cuda/steps/libraries.h"
#include "cuda/steps/product.h"
#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

/// cuBLASLt is ahead from this many multiply-adds on.
double library_work(const MatmulStep& step) {
  if (step.dtype == DType::Float32) return step.allow_tf32 ? 1 << 28 : 1 << 29;
  return step.dtype == DType::BFloat16 ? 1 << 26 : 1 << 25;
}

int64_t long_stride(const Matrix& matrix) {
  return matrix.column_stride == 1 ? matrix.row_stride : matrix.column_stride;
}

int64_t span(const Matrix& matrix, int64_t batch, int64_t rows, int64_t columns) {
  return (batch - 1) * matrix.batch_stride + rows * matrix.row_stride + columns * matrix.column_stride;
}

}  // namespace

Product product_of(const MatmulStep& step, const Plan& plan) {
  const auto vector = [&](const Matrix& matrix, int64_t rows, int64_t columns) {
    return vector_width(
        step.dtype, plan, {matrix.slot},
        {matrix.column_stride == 1 ? columns : rows, long_stride(matrix), matrix.batch_stride});
  };
  return {step.dtype,
          step.allow_tf32,
          step.batch,
          step.m,
          step.n,
          step.k,
          {{step.a.column_stride == 1, vector(step.a, step.m, step.k)}},
          {{step.b.column_stride != 1, vector(step.b, step.k, step.n)}},
          vector_width(step.dtype, plan, {step.out}, {step.n, 4})};
}

ProductKernel kernel_of(const MatmulStep& step) {
  const int64_t count = step.batch * step.m * step.n;
  return {
      "cuda/kernels/matmul.cuh",
      "matmul<Config>",
      "",
      std::max({count, span(step.a, step.batch, step.m, step.k), span(step.b, step.batch, step.k, step.n)}),
      {slot(step.a.slot), slot(step.b.slot), integer(step.m), integer(step.n), integer(step.k),
       integer(step.a.batch_stride), integer(long_stride(step.a)), integer(step.b.batch_stride),
       integer(long_stride(step.b))},
      step.out,
      count,
      step.n,
      step.epilogue};
}

void lower(const MatmulStep& step, Commands& commands) {
  const Product product = product_of(step, commands.plan);
  if (commands.device.use_libraries && product.multiply_adds() >= library_work(step) &&
      call_library(step, commands))
    return;
  launch_product(product, best_schedule(product, commands.device), kernel_of(step), commands);
}

}  // namespace fl::cuda
