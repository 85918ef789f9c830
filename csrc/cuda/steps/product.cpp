#include "cuda/steps/product.h"

#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

constexpr int kSumThreads = 256;

std::string initialiser(const Staging& s) {
  return text(std::boolalpha, '{', s.depth_contiguous, ',', s.vector, ',', s.patch, '}');
}

std::string initialiser(const Tiling& t) {
  return text(std::boolalpha, '{', t.tensor_cores, ',', t.fragments_m, ',', t.fragments_n, ',', t.warps_m,
              ',', t.warps_n, ',', t.warps_k, ',', t.depth, ',', t.stages, ',', initialiser(t.a), ',',
              initialiser(t.b), ',', t.out_vector, ',', t.split, '}');
}

}  // namespace

void launch_product(const Product& product, const ProductSchedule& schedule, const ProductKernel& kernel,
                    Commands& commands) {
  const Tiling& tiling = schedule.tiling;
  const std::string config =
      text("struct Config { using T = ", type_name(product.dtype),
           "; using Index = ", index_type(kernel.index_bound),
           "; static constexpr Tiling tiling = ", initialiser(tiling), "; ", kernel.constants, "};");
  const Operand bias = slot(kernel.epilogue.bias), relu = integer(kernel.epilogue.relu);
  const int64_t partial_bytes = schedule.splits * kernel.out_count * size_of(arithmetic_type(product.dtype));
  const Operand results = tiling.split ? commands.workspace(partial_bytes) : slot(kernel.out);

  std::vector<Operand> operands = {results, integer(kernel.out_count), bias, relu};
  operands.insert(operands.end(), kernel.operands.begin(), kernel.operands.end());
  commands.launch({kernel.header, kernel.function, tiling.threads(), config, schedule.resident_blocks},
                  {schedule.tiles, schedule.splits, 1, schedule.shared_bytes}, std::move(operands));
  if (!tiling.split) return;

  const int slices = schedule.splits <= 8 ? 1 : schedule.splits <= 64 ? 8 : 32;
  commands.launch({"cuda/kernels/epilogue.cuh",
                   instance("sum_partials", type_name(product.dtype), tiling.out_vector, slices, kSumThreads),
                   kSumThreads},
                  {ceil_div(kernel.out_count / tiling.out_vector, kSumThreads / slices)},
                  {results, integer(schedule.splits), integer(kernel.out_count), slot(kernel.out), bias,
                   integer(kernel.out_columns), relu});
}

void launch_epilogue(DType dtype, SlotId out, int64_t count, int64_t columns, Epilogue epilogue,
                     Commands& commands) {
  if (epilogue.bias == kNoSlot && !epilogue.relu) return;
  const int vector = vector_width(dtype, commands.plan, {out}, {columns});
  commands.launch({"cuda/kernels/epilogue.cuh",
                   instance("apply_epilogue", type_name(dtype), vector, index_type(count)), kSumThreads},
                  {ceil_div(count / vector, kSumThreads)},
                  {slot(out), integer(count), slot(epilogue.bias), integer(columns), integer(epilogue.relu)});
}

}  // namespace fl::cuda
