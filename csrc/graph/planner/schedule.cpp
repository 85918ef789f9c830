#include <queue>

#include "graph/planner/graph.h"

namespace fl::planner {

// Groups are numbered by their first member. Recording order keeps each value close to its users, and so
// keeps the arena small; commits were appended last.
std::vector<Group> schedule(const Graph& graph, std::vector<Group> groups) {
  std::vector<int> group_of(graph.size(), -1), waiting(groups.size());
  std::vector<std::vector<int>> readers(groups.size());
  for (size_t index = 0; index < groups.size(); ++index)
    for (VertexId member : groups[index].members) group_of[member] = index;

  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (size_t index = 0; index < groups.size(); ++index) {
    for (VertexId read : groups[index].reads) {
      if (group_of[read] < 0) continue;
      readers[group_of[read]].push_back(index);
      ++waiting[index];
    }
    if (waiting[index] == 0) ready.push(index);
  }

  std::vector<Group> ordered;
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    ordered.push_back(std::move(groups[index]));
    for (int reader : readers[index])
      if (--waiting[reader] == 0) ready.push(reader);
  }
  return ordered;
}

}  // namespace fl::planner
