#include "graph/planner/planner.h"

#include "graph/planner/graph.h"

namespace fl {

TracePlan make_plan(const Trace& trace, Backend& backend) {
  using namespace planner;
  const Traits traits = backend.traits();
  Graph graph = import_trace(trace, traits);
  link_users(graph);
  fold_batch_norm(graph, traits);
  fuse_epilogues(graph, traits);
  link_users(graph);
  gate_before_unpooling(graph);
  choose_stored(graph, traits);
  TracePlan planned = lower(graph, schedule(graph, form_groups(graph)), trace, traits);
  if (traits.costly_steps) batch_small_maps(planned.plan);
  backend.arrange(planned.plan);
  if (!traits.costly_steps) recompute_activations(planned.plan, traits);
  place_in_arena(planned.plan, traits);
  return planned;
}

}  // namespace fl
