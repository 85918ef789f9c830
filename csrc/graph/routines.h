// The kernels that run as a `RoutineStep`. Each has a header of its own in routines/, which gives its inputs,
// results and attributes.
#pragma once

#include "graph/steps.h"

// X(Name, its name in a plan's description)
#define FUSELET_ROUTINES(X)   \
  X(Gibbs, "gibbs")           \
  X(Exchange, "exchange")     \
  X(Statistics, "statistics") \
  X(Sort, "sort")             \
  X(Search, "search")         \
  X(Scan, "scan")             \
  X(LayerNorm, "layer norm")  \
  X(Resample, "resample")     \
  X(Recurrence, "recurrence")

namespace fl {

enum class Routine : uint8_t {
#define FUSELET_ENUMERATOR(Name, description) Name,
  FUSELET_ROUTINES(FUSELET_ENUMERATOR)
#undef FUSELET_ENUMERATOR
};

/// Picks a routine's overload of a back end's function.
template <Routine>
struct RoutineTag {};

/// Calls `body(RoutineTag<routine>())`.
template <class F>
auto with_routine(Routine routine, const F& body) {
  switch (routine) {
#define FUSELET_CASE(Name, description) \
  case Routine::Name: return body(RoutineTag<Routine::Name>());
    FUSELET_ROUTINES(FUSELET_CASE)
#undef FUSELET_CASE
  }
  __builtin_unreachable();
}

}  // namespace fl
