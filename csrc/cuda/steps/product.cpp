#include "cuda/steps/product.h"

#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

constexpr int kSumThreads = 256;

std::string initialiser(const Staging& s) {
  return text(std::boolalpha, '{', s.depth_contiguous, ',', s.vector, ',', s.patch, ',', s.buffers, '}');
}

std::string initialiser(const Tiling& t) {
  constexpr const char* kUnits[] = {"Exact", "Warps", "Warpgroups"};
  return text(std::boolalpha, "{Unit::", kUnits[static_cast<int>(t.unit)], ',', t.fragments_m, ',',
              t.fragments_n, ',', t.warps_m, ',', t.warps_n, ',', t.warps_k, ',', t.depth, ',', t.stages, ',',
              t.chunk, ',', initialiser(t.a), ',', initialiser(t.b), ',', t.out_vector, ',', t.split, '}');
}

}  // namespace

std::string config_of(DType dtype, const ProductKernel& kernel, const std::string& members) {
  return text("struct Config { using T = ", type_name(dtype),
              "; using Index = ", index_type(kernel.index_bound), "; ", kernel.constants, members, "};");
}

std::vector<Operand> operands_of(const ProductKernel& kernel, Operand results) {
  std::vector<Operand> operands = {results, integer(kernel.out_count), slot(kernel.epilogue.bias),
                                   integer(kernel.epilogue.relu)};
  for (Operand operand : kernel.operands) operands.push_back(operand);
  return operands;
}

void launch_product(const Product& product, const ProductSchedule& schedule, const ProductKernel& kernel,
                    Commands& commands) {
  const Tiling& tiling = schedule.tiling;
  const std::string config =
      config_of(product.dtype, kernel, text("static constexpr Tiling tiling = ", initialiser(tiling), ';'));
  const int64_t partial_bytes = schedule.splits * kernel.out_count * size_of(arithmetic_type(product.dtype));
  const Operand results = tiling.split ? commands.workspace(partial_bytes) : slot(kernel.out);
  commands.launch({kernel.header, kernel.function, tiling.threads(), config, schedule.resident_blocks},
                  {schedule.tiles, schedule.splits, 1, schedule.shared_bytes}, operands_of(kernel, results));
  if (tiling.split) launch_sum(product.dtype, kernel, results, schedule.splits, commands);
}

void launch_sum(DType dtype, const ProductKernel& kernel, Operand partials, int splits, Commands& commands) {
  const int vector = vector_width(dtype, commands.plan, {kernel.out}, {kernel.out_columns, 4});
  const int slices = splits <= 8 ? 1 : splits <= 64 ? 8 : 32;
  commands.launch({"cuda/kernels/epilogue.cuh",
                   instance("sum_partials", type_name(dtype), vector, slices, kSumThreads), kSumThreads},
                  {ceil_div(kernel.out_count / vector, kSumThreads / slices)},
                  {partials, integer(splits), integer(kernel.out_count), slot(kernel.out),
                   slot(kernel.epilogue.bias), integer(kernel.out_columns), integer(kernel.epilogue.relu)});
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
