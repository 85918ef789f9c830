// The map machine's loop, and its operations on the accumulator.
#include "cpu/map/routines/machine.h"

#include <algorithm>

#include "cpu/kernels.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// ReLU is the commonest operation of all, so it is spared a comparison and a blend.
struct QuickRelu {
  static constexpr int kOperands = 1;
  FUSELET_INLINE static Floats apply(Floats x) { return larger(Floats{}, x); }
};

template <class F, int Held>
struct Operands {
  const float* memory[3];

  template <int Position>
  FUSELET_INLINE Floats get(int vector, Floats held) const {
    if constexpr (Position == Held)
      return held;
    else
      return load(memory[Position] + vector * kLanes<float>);
  }

  FUSELET_INLINE Floats apply(int vector, Floats held) const {
    if constexpr (F::kOperands == 1)
      return F::apply(get<0>(vector, held));
    else if constexpr (F::kOperands == 2)
      return F::apply(get<0>(vector, held), get<1>(vector, held));
    else
      return F::apply(get<0>(vector, held), get<1>(vector, held), get<2>(vector, held));
  }
};

template <class F, int Held>
void accumulate(const Operation* operation, std::byte* const* pointers, Cursor cursor, Floats a0, Floats a1,
                Floats a2, Floats a3, Floats a4, Floats a5, Floats a6, Floats a7) {
  const Operands<F, Held> in{{strip_at<float>(operation->operands[0], pointers, cursor),
                              strip_at<float>(operation->operands[1], pointers, cursor),
                              strip_at<float>(operation->operands[2], pointers, cursor)}};
  a0 = in.apply(0, a0), a1 = in.apply(1, a1), a2 = in.apply(2, a2), a3 = in.apply(3, a3);
  a4 = in.apply(4, a4), a5 = in.apply(5, a5), a6 = in.apply(6, a6), a7 = in.apply(7, a7);
  if (operation->stores) {
    constexpr int n = kLanes<float>;
    float* out = strip_at<float>(operation->result, pointers, cursor);
    store(out, a0), store(out + n, a1), store(out + 2 * n, a2), store(out + 3 * n, a3);
    store(out + 4 * n, a4), store(out + 5 * n, a5), store(out + 6 * n, a6), store(out + 7 * n, a7);
  }
  ++operation;
  reinterpret_cast<HandlerFunction>(operation->handler)(operation, pointers, cursor, a0, a1, a2, a3, a4, a5,
                                                        a6, a7);
}

template <class F, int Held = kNoOperand>
Handler holding(int held) {
  if constexpr (Held < F::kOperands)
    return held == Held ? as_handler(accumulate<F, Held>) : holding<F, Held + 1>(held);
  else
    return nullptr;
}

template <Opcode opcode>
Handler formula_holding(int held) {
  if constexpr (opcode == Opcode::Relu)
    return holding<QuickRelu>(held);
  else if constexpr (kInRegisters<opcode>)
    return holding<Formula<opcode>>(held);
  else
    return nullptr;
}

void stop(const Operation*, std::byte* const*, Cursor, Floats, Floats, Floats, Floats, Floats, Floats, Floats,
          Floats) {}

void run(const Operation* code, std::byte* const* pointers, int begin, int end, int period) {
  for (int element = begin, phase = begin ? begin % period : 0; element < end; element += kStrip) {
    const Cursor count = std::min(kStrip, end - element);
    jump_to(code, pointers, count << 48 | static_cast<Cursor>(phase) << 16 | element);
    phase = phase + kStrip == period ? 0 : phase + kStrip;
  }
}

}  // namespace

Handler in_registers(Opcode opcode, int held) {
  switch (opcode) {
    case Opcode::Load: return holding<Identity>(held);
#define FUSELET_CASE(Name, ...) \
  case Opcode::Name: return formula_holding<Opcode::Name>(held);
      FUSELET_FORMULAS(FUSELET_CASE)
#undef FUSELET_CASE
    default: return nullptr;
  }
}

const MapRoutines& map_routines() {
  static const MapRoutines routines{kStrip, run, as_handler(stop), in_registers, in_memory, reducer, copy};
  return routines;
}

}  // namespace fl::cpu::FUSELET_ISA
