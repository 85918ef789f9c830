#include "cpu/kernels.h"

#include "cpu/dispatch.h"
#include "cpu/index.h"
#include "cpu/map/map.h"
#include "cpu/steps/routines.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

std::unique_ptr<Kernel> make(const Step& step, int threads) {
  using cpu::make_kernel;
  using FUSELET_ISA::make_kernel;
  return std::visit(
      [&]<class S>(const S& s) {
        if constexpr (std::is_same_v<S, MapStep> || std::is_same_v<S, IndexStep>)
          return make_kernel(s, threads, map_routines());
        else if constexpr (std::is_same_v<S, RoutineStep>)
          return with_routine(s.routine, [&](auto tag) { return make_kernel(tag, s, threads); });
        else
          return make_kernel(s, threads);
      },
      step);
}

std::unique_ptr<SlicedKernel> make_sliced(const Step& step, int64_t batch, int threads) {
  if (auto* map = std::get_if<MapStep>(&step))
    return cpu::make_sliced_kernel(*map, batch, threads, map_routines());
  if (auto* conv = std::get_if<ConvStep>(&step)) return make_sliced_kernel(*conv, threads);
  if (auto* pool = std::get_if<PoolStep>(&step)) return make_sliced_kernel(*pool, threads);
  return nullptr;
}

}  // namespace

extern const KernelSet kKernelSet{make, make_sliced, prefers_row_major};

}  // namespace fl::cpu::FUSELET_ISA
