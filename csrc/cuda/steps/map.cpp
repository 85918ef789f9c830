// Loops with the same code share a launch, in which the operands that differ among them come from a table.
#include <algorithm>

#include "cuda/steps/map_source.h"

namespace fl::cuda {
namespace {

/// Each warp searches all of a launch's loops for its own.
constexpr size_t kMostLoopsInLaunch = 256;
constexpr int64_t kLargeLoop = 512 << 10;

struct WrittenLoop {
  const Loop& loop;
  MapLayout layout;
  MapSource source;
};

void launch(std::span<const WrittenLoop> loops, Commands& commands) {
  const MapLayout& layout = loops.front().layout;
  const MapSource& source = loops.front().source;
  std::vector<Operand> operands, table;
  std::vector<size_t> varying;
  std::string parameters, lookups;
  for (size_t i = 0; i < source.operands.size(); ++i) {
    if (std::ranges::all_of(
            loops, [&](const WrittenLoop& loop) { return loop.source.operands[i] == source.operands[i]; })) {
      parameters += (operands.empty() ? "" : ", ") + source.declarations[i];
      operands.push_back(source.operands[i]);
    } else {
      lookups += text(source.declarations[i], " = row[", varying.size(), "];\n");
      varying.push_back(i);
    }
  }

  int64_t blocks = 0;
  for (const WrittenLoop& loop : loops) {
    table.push_back(integer(blocks));
    blocks += loop.layout.tiles * loop.layout.splits;
  }
  if (loops.size() > 1) {
    for (const WrittenLoop& loop : loops)
      for (size_t i : varying) table.push_back(loop.source.operands[i]);
    parameters += text(operands.empty() ? "" : ", ", "const Word* table, int loops");
    operands.insert(operands.end(), {commands.table(table), integer(loops.size())});
    lookups = text("const Word* row = find_loop(table, loops, ", varying.size(), ", block);\n", lookups);
  }

  const char* name = layout.reduces ? "reduce" : loops.size() > 1 ? "map_many" : "map";
  std::string definition = text("FUSELET_DEVICE void ", name, '(', parameters,
                                ") {\nunsigned block = blockIdx.x;\n", lookups, source.body, "}\n");
  MapStep part;
  for (const WrittenLoop& loop : loops) part.loops.push_back(loop.loop);
  commands.list.push_back(KernelLaunch{
      {"cuda/kernels/map.cuh", name, layout.threads, std::move(definition), 1, /*contracts=*/false},
      {.x = blocks, .shared_bytes = source.shared_bytes},
      std::move(operands),
      slot_use(part)});
}

/// Such a loop gets a launch of its own. A large parameter is then updated as soon as its gradient is ready,
/// beside the rest of the backward pass.
bool is_large(const Loop& loop) { return element_count(loop.extents) >= kLargeLoop; }

}  // namespace

void lower(const MapStep& step, Commands& commands) {
  int64_t shared_elements = 0;
  for (const Loop& loop : step.loops) shared_elements += is_large(loop) ? 0 : element_count(loop.extents);
  std::vector<std::vector<WrittenLoop>> launches;
  for (const Loop& loop : step.loops) {
    const MapLayout layout =
        lay_out(step.program, loop, is_large(loop) ? element_count(loop.extents) : shared_elements, commands);
    MapSource source = write_loop(step.program, loop, layout, commands);
    const auto shared = std::ranges::find_if(launches, [&](const std::vector<WrittenLoop>& loops) {
      const MapSource& other = loops.front().source;
      return !is_large(loop) && !is_large(loops.front().loop) && loops.size() < kMostLoopsInLaunch &&
             other.body == source.body && other.declarations == source.declarations;
    });
    (shared == launches.end() ? launches.emplace_back() : *shared)
        .push_back({loop, layout, std::move(source)});
  }
  for (const std::vector<WrittenLoop>& loops : launches) launch(loops, commands);
}

}  // namespace fl::cuda
