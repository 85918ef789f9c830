#include "graph/routines/recurrence.h"

#include <algorithm>

#include "cuda/steps/routines.h"

namespace fl::cuda {
namespace {

using Input = RecurrenceAttributes::Input;
using Result = RecurrenceAttributes::Result;

/// How `resident_recurrence` spreads a weight over a block.
struct Residence {
  int span, columns, held, threads;
  int64_t shared_bytes;
};

class RecurrenceLowering {
 public:
  RecurrenceLowering(const RoutineStep& step, Commands& commands)
      : step_(step), layer_(step.attributes_as<RecurrenceAttributes>()), commands_(commands) {}

  void run() {
    const std::optional<Residence> residence = find_residence();
    residence ? launch_resident(*residence) : launch_turns();
  }

 private:
  struct State {
    Operand h, c;
  };

  std::optional<Residence> find_residence() const {
    // Loading the weight takes as long as a few turns, and the rest of the kernel needs some room too.
    constexpr int64_t kLeastTimes = 3, kMostUnits = 256, kOtherRegisters = 64, kOtherSharedBytes = 20 << 10;
    if (layer_.times < kLeastTimes || layer_.units > kMostUnits) return {};
    const int gates = gates_of(layer_.cell), columns = gates > 1 && layer_.units > 32 ? 2 : 1;
    const int span = round_up(ceil_div(layer_.units, columns), 32), threads = gates * span;
    const int64_t size = size_of(step_.dtype), depth = round_up(layer_.units, 4);
    const int64_t spare_bytes =
        4 * (std::min<int64_t>(65536 / round_up(threads, 128), 255) - kOtherRegisters * size / 4);
    const int held = std::min(depth, spare_bytes / (size * columns) / 4 * 4);
    const int64_t shared_bytes = (depth - held) * columns * threads * size;
    if (held < 4 || shared_bytes + kOtherSharedBytes > commands_.device.shared_bytes) return {};
    return Residence{span, columns, held, threads, shared_bytes};
  }

  template <class... Options>
  Kernel kernel(const char* name, int threads, Options... options) const {
    return {kHeader,
            instance(name, text("fl::Cell(", int(layer_.cell), ')'), layer_.backward != 0,
                     type_name(step_.dtype), options...),
            threads};
  }

  Operand weight(bool transposed) {
    const Operand given = slot(step_.inputs[Input::Weight]);
    if (!transposed) return given;
    const int64_t rows = gates_of(layer_.cell) * layer_.units, columns = layer_.units;
    const Operand copy = commands_.workspace(rows * columns * size_of(step_.dtype));
    commands_.launch({kHeader, instance("transpose", type_name(step_.dtype)), 256},
                     {ceil_div(rows, 32), ceil_div(columns, 32)},
                     {given, copy, integer(rows), integer(columns)});
    return copy;
  }

  State first_state() const { return {slot(step_.inputs[Input::H]), slot(step_.inputs[Input::C])}; }
  State last_state() const { return {slot(step_.results[Result::H]), slot(step_.results[Result::C])}; }

  std::vector<Operand> operands(Operand weight, State from, State to,
                                std::initializer_list<int64_t> numbers) const {
    std::vector<Operand> all{weight};
    for (SlotId id : {step_.inputs[Input::Bias], step_.inputs[Input::Given], step_.inputs[Input::Starts],
                      step_.results[Result::Out], step_.results[Result::Extra],
                      layer_.backward ? step_.inputs[Input::Kept] : step_.results[Result::Kept]})
      all.push_back(slot(id));
    all.insert(all.end(), {from.h, from.c, to.h, to.c});
    for (int64_t number : numbers) all.push_back(integer(number));
    return all;
  }

  void launch_resident(const Residence& residence) {
    const auto [span, columns, held, threads, shared_bytes] = residence;
    const Operand matrix = weight(!layer_.backward);
    commands_.launch(
        kernel("resident_recurrence", threads, layer_.units, span, columns, held),
        {.x = layer_.batch, .shared_bytes = static_cast<int>(shared_bytes)},
        operands(matrix, first_state(), last_state(), {layer_.times, layer_.batch, layer_.descending}));
  }

  void launch_turns() {
    constexpr int kThreads = 128, kRows = 8;
    const Operand matrix = weight(layer_.backward);
    const int64_t bytes = layer_.batch * layer_.units * size_of(step_.dtype);
    const Operand c = layer_.cell == Cell::Lstm ? commands_.workspace(bytes) : slot(kNoSlot);
    const State between[] = {{commands_.workspace(bytes), c}, {commands_.workspace(bytes), c}};
    const int64_t warps = ceil_div(layer_.batch, kRows) * ceil_div(layer_.units, 32 / kRows);
    // The gradient of the first h takes one more product.
    const int64_t turns = layer_.times + (layer_.backward && step_.results[Result::H] != kNoSlot);
    const auto time_at = [&](int64_t turn) {
      return turn >= 0 && turn < layer_.times ? layer_.time_at(turn) : -1;
    };
    for (int64_t turn = 0; turn < turns; ++turn)
      commands_.launch(kernel("recurrence_turn", kThreads, kRows), {ceil_div(32 * warps, kThreads)},
                       operands(matrix, turn == 0 ? first_state() : between[turn % 2],
                                turn + 1 == turns ? last_state() : between[1 - turn % 2],
                                {time_at(turn), time_at(turn - 1), layer_.batch, layer_.units}));
  }

  static constexpr const char* kHeader = "cuda/kernels/recurrence.cuh";

  const RoutineStep& step_;
  const RecurrenceAttributes layer_;
  Commands& commands_;
};

}  // namespace

void lower(RoutineTag<Routine::Recurrence>, const RoutineStep& step, Commands& commands) {
  RecurrenceLowering(step, commands).run();
}

}  // namespace fl::cuda
