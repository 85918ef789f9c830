// The kernels of the routines in `graph/routines.h`.
#pragma once

#include "cpu/kernel.h"
#include "graph/routines.h"

namespace fl::cpu {

// These gain nothing from wide vectors, so all instruction sets share them.
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Sort>, const RoutineStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Search>, const RoutineStep& step, int threads);

#ifdef FUSELET_ISA
namespace FUSELET_ISA {

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Scan>, const RoutineStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::LayerNorm>, const RoutineStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Resample>, const RoutineStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Gibbs>, const RoutineStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Exchange>, const RoutineStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Statistics>, const RoutineStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Recurrence>, const RoutineStep& step, int threads);

}  // namespace FUSELET_ISA
#endif

}  // namespace fl::cpu
