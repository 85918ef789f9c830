// cuBLASLt is column-major, so it computes the transpose: out' = b' a'. Its bias then runs along our rows.

// Its header needs just the names of the 16-bit types, whose own headers would need another NVIDIA package.
#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
struct __half;
struct __nv_bfloat16;
#include <cublasLt.h>

#include <map>
#include <memory>
#include <mutex>

#include "cuda/runtime/libraries.h"
#include "cuda/steps/libraries.h"
#include "cuda/steps/product.h"

#define FUSELET_CUBLAS(function, ...) check(FUSELET_IMPORT(CublasLt, function)(__VA_ARGS__), #function)

namespace fl::cuda {
namespace {

/// What NVIDIA recommends for Hopper. A call reserves only what its algorithm asks for.
constexpr uint64_t kMostWorkspace = 32 << 20;

void check(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::Memory : ErrorKind::Runtime, function,
       " failed: ", FUSELET_IMPORT(CublasLt, cublasLtGetStatusString)(status));
}

cublasLtHandle_t handle_of(int device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[device];
  if (!handle) FUSELET_CUBLAS(cublasLtCreate, &handle);
  return handle;
}

cudaDataType_t data_type(DType dtype) {
  return dtype == DType::BFloat16 ? CUDA_R_16BF : dtype == DType::Float32 ? CUDA_R_32F : CUDA_R_64F;
}

template <class Opaque, class Value>
void set(Opaque& target, auto attribute, const Value& value) {
  if constexpr (std::is_same_v<Opaque, cublasLtMatmulDescOpaque_t>) {
    FUSELET_CUBLAS(cublasLtMatmulDescSetAttribute, &target, attribute, &value, sizeof value);
  } else if constexpr (std::is_same_v<Opaque, cublasLtMatrixLayoutOpaque_t>) {
    FUSELET_CUBLAS(cublasLtMatrixLayoutSetAttribute, &target, attribute, &value, sizeof value);
  } else {
    FUSELET_CUBLAS(cublasLtMatmulPreferenceSetAttribute, &target, attribute, &value, sizeof value);
  }
}

/// The memory of our matrix[rows, columns], seen as column-major. It is our transpose if our rows are
/// contiguous.
cublasLtMatrixLayoutOpaque_t layout_of(const MatmulStep& step, const Matrix& matrix, int64_t rows,
                                       int64_t columns) {
  if (matrix.column_stride == 1) std::swap(rows, columns);
  cublasLtMatrixLayoutOpaque_t layout;
  FUSELET_CUBLAS(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, data_type(step.dtype), rows,
                 columns,
                 std::max(rows, matrix.column_stride == 1 ? matrix.row_stride : matrix.column_stride));
  if (step.batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(step.batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

/// The descriptors live in our memory and need no destruction.
struct Call {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, out;
  cublasLtMatmulHeuristicResult_t choice;
};

void describe(Call& call, const MatmulStep& step, const Plan& plan) {
  const cublasComputeType_t compute = step.dtype == DType::Float64 ? CUBLAS_COMPUTE_64F
                                      : step.dtype == DType::Float32 && step.allow_tf32
                                          ? CUBLAS_COMPUTE_32F_FAST_TF32
                                          : CUBLAS_COMPUTE_32F;
  FUSELET_CUBLAS(cublasLtMatmulDescInit_internal, &call.operation, sizeof call.operation, compute,
                 data_type(arithmetic_type(step.dtype)));
  set(call.operation, CUBLASLT_MATMUL_DESC_TRANSA, step.b.column_stride == 1 ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(call.operation, CUBLASLT_MATMUL_DESC_TRANSB, step.a.column_stride == 1 ? CUBLAS_OP_N : CUBLAS_OP_T);
  if (step.epilogue.bias != kNoSlot) {
    set(call.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic looks at the pointer's alignment alone.
    set(call.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        reinterpret_cast<void*>(plan.slots[step.epilogue.bias].alignment));
  }
  call.a = layout_of(step, step.a, step.m, step.k);
  call.b = layout_of(step, step.b, step.k, step.n);
  call.out = layout_of(step, {step.out, step.m * step.n, step.n, 1}, step.m, step.n);
}

cublasLtMatmulPreferenceOpaque_t preference_of(const MatmulStep& step, const Plan& plan) {
  cublasLtMatmulPreferenceOpaque_t preference;
  FUSELET_CUBLAS(cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
  // The other schemes would round the partial sums of a bfloat16 product.
  if (step.dtype == DType::BFloat16)
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  const auto alignment = [&](SlotId id) { return static_cast<uint32_t>(plan.slots[id].alignment); };
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(step.b.slot));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(step.a.slot));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(step.out));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(step.out));
  return preference;
}

}  // namespace

bool call_library(const MatmulStep& step, Commands& commands, int rank) {
  if (std::max({step.batch, step.m, step.n, step.k}) > INT32_MAX) return false;
  const cublasLtHandle_t handle = handle_of(commands.device.index);
  const auto call = std::make_shared<Call>();
  describe(*call, step, commands.plan);
  cublasLtMatmulPreferenceOpaque_t preference = preference_of(step, commands.plan);
  std::vector<cublasLtMatmulHeuristicResult_t> choices(rank + 1);
  int count = 0;
  const cublasStatus_t status = FUSELET_IMPORT(CublasLt, cublasLtMatmulAlgoGetHeuristic)(
      handle, &call->operation, &call->b, &call->a, &call->out, &call->out, &preference, rank + 1,
      choices.data(), &count);
  if (status != CUBLAS_STATUS_SUCCESS || count <= rank) return false;
  call->choice = choices[rank];

  commands.call({slot(step.a.slot), slot(step.b.slot), slot(step.out), slot(step.epilogue.bias),
                 commands.workspace(call->choice.workspaceSize)},
                [=, wide = step.dtype == DType::Float64](CUstream stream, std::span<void* const> addresses) {
                  constexpr float one = 1;
                  constexpr double wide_one = 1, zero = 0;
                  void *a = addresses[0], *b = addresses[1], *out = addresses[2], *bias = addresses[3];
                  if (bias) set(call->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
                  FUSELET_CUBLAS(cublasLtMatmul, handle, &call->operation,
                                 wide ? static_cast<const void*>(&wide_one) : &one, b, &call->b, a, &call->a,
                                 &zero, out, &call->out, out, &call->out, &call->choice.algo, addresses[4],
                                 call->choice.workspaceSize, stream);
                });
  // cuBLASLt does not promise that its own ReLU keeps a NaN.
  launch_epilogue(step.dtype, step.out, step.batch * step.m * step.n, step.n, {kNoSlot, step.epilogue.relu},
                  commands);
  return true;
}

}  // namespace fl::cuda
