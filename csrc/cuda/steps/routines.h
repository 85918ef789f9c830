// The commands of the routines in `graph/routines.h`.
#pragma once

#include "cuda/commands.h"
#include "graph/routines.h"

namespace fl::cuda {

void lower(RoutineTag<Routine::Sort>, const RoutineStep& step, Commands& commands);
void lower(RoutineTag<Routine::Search>, const RoutineStep& step, Commands& commands);
void lower(RoutineTag<Routine::Scan>, const RoutineStep& step, Commands& commands);
void lower(RoutineTag<Routine::Resample>, const RoutineStep& step, Commands& commands);
void lower(RoutineTag<Routine::Gibbs>, const RoutineStep& step, Commands& commands);
void lower(RoutineTag<Routine::Exchange>, const RoutineStep& step, Commands& commands);
void lower(RoutineTag<Routine::Statistics>, const RoutineStep& step, Commands& commands);
void lower(RoutineTag<Routine::Recurrence>, const RoutineStep& step, Commands& commands);

}  // namespace fl::cuda
