// Hands each routine to its own `lower`. Those that take only a few lines are here.
#include "cuda/steps/routines.h"

#include "core/error.h"
#include "cuda/steps/sizes.h"
#include "graph/routines/ordering.h"
#include "graph/routines/resample.h"
#include "graph/routines/scan.h"

namespace fl::cuda {
namespace {

constexpr int kThreads = 256;
constexpr const char* kSortHeader = "cuda/kernels/sort.cuh";

}  // namespace

void lower(const RoutineStep& step, Commands& commands) {
  with_routine(step.routine, [&]<Routine routine>(RoutineTag<routine> tag) {
    if constexpr (routine == Routine::LayerNorm)
      fail(ErrorKind::Runtime, "internal error: layer norm is made of maps on a GPU");
    else
      lower(tag, step, commands);
  });
}

void lower(RoutineTag<Routine::Sort>, const RoutineStep& step, Commands& commands) {
  constexpr int64_t kTile = 4 * kThreads;
  const auto [rows, length, count, descending] = step.attributes_as<SortAttributes>();
  int64_t span = std::min<int64_t>(std::bit_ceil<uint64_t>(length), kTile);
  const auto slots_at = [&](int64_t span) { return rows * ceil_div(length, span) * std::min(count, span); };

  struct Runs {
    Operand positions, values;
  };
  int64_t most = 0;
  for (int64_t level = span; level < length; level *= 2) most = std::max(most, slots_at(level));
  const auto temporary = [&] {
    return Runs{commands.workspace(most * sizeof(int64_t)), commands.workspace(most * size_of(step.dtype))};
  };
  const Runs results{slot(step.results[0]), slot(step.results[1])};
  Runs from = span < length ? temporary() : results, to = 2 * span < length ? temporary() : results;

  commands.launch({kSortHeader, instance("sort_runs", type_name(step.dtype), kTile), kThreads},
                  {ceil_div(rows * ceil_div(length, span) * span, kTile)},
                  {slot(step.inputs[0]), from.positions, from.values, integer(rows), integer(length),
                   integer(count), integer(span), integer(descending)});
  for (; span < length; span *= 2, std::swap(from, to)) {
    if (2 * span >= length) to = results;
    commands.launch({kSortHeader, instance("merge_runs", type_name(step.dtype)), kThreads},
                    {ceil_div(slots_at(span), kThreads)},
                    {from.positions, from.values, to.positions, to.values, integer(rows), integer(length),
                     integer(count), integer(span), integer(descending)});
  }
}

void lower(RoutineTag<Routine::Search>, const RoutineStep& step, Commands& commands) {
  const auto [rows, length, count, right] = step.attributes_as<SearchAttributes>();
  commands.launch({kSortHeader, instance("search", type_name(step.dtype)), kThreads},
                  {ceil_div(rows * count, kThreads)},
                  {slot(step.inputs[0]), slot(step.inputs[1]), slot(step.results[0]), integer(rows),
                   integer(length), integer(count), integer(right)});
}

void lower(RoutineTag<Routine::Scan>, const RoutineStep& step, Commands& commands) {
  const auto [kind, outer, length, inner, reversed] = step.attributes_as<ScanAttributes>();
  // Neighbouring fibres make coalesced accesses, and otherwise a warp takes neighbours along one fibre.
  const int64_t fibres = outer * inner, lanes = inner < 8 && length >= 16 ? 32 : 1;
  const int64_t wanted = std::min(commands.device.multiprocessors * 1024 / (fibres * lanes), 64 * lanes);
  const int64_t span = std::max(round_up(ceil_div(length, std::max<int64_t>(wanted, 1)), lanes), 16 * lanes);
  const int64_t segments = ceil_div(length, span);
  const Operand totals =
      segments > 1 ? commands.workspace(fibres * segments * sizeof(double)) : slot(kNoSlot);
  const auto launch = [&](Operand y) {
    commands.launch(
        {"cuda/kernels/scan.cuh",
         instance("scan", text("fl::ScanKind(", int(kind), ')'), type_name(step.dtype), lanes), kThreads},
        {ceil_div(fibres * segments * lanes, kThreads)},
        {slot(step.inputs[0]), totals, y, integer(fibres), integer(length), integer(inner), integer(span),
         integer(reversed)});
  };
  if (segments > 1) launch(slot(kNoSlot));
  launch(slot(step.results[0]));
}

void lower(RoutineTag<Routine::Resample>, const RoutineStep& step, Commands& commands) {
  const auto [batch, channels, input, output] = step.attributes_as<ResampleAttributes>();
  const int width = vector_width(step.dtype, commands.plan, {step.inputs[0], step.results[0]}, {channels});
  const int64_t count = batch * output[0] * output[1] * output[2] * channels / width;
  std::vector<Operand> operands{slot(step.results[0])};
  for (SlotId id : step.inputs) operands.push_back(slot(id));
  for (int64_t size :
       {count, channels / width, input[0], input[1], input[2], output[0], output[1], output[2]})
    operands.push_back(integer(size));
  commands.launch({"cuda/kernels/resample.cuh",
                   instance("resample", type_name(step.dtype), width, index_type(count)), kThreads},
                  {ceil_div(count, kThreads)}, operands);
}

}  // namespace fl::cuda
