// What the operations of the map machine have in common.
#pragma once

#include "cpu/map/routines.h"
#include "cpu/vector_math.h"

namespace fl::cpu::FUSELET_ISA {

/// Both x86-64 and AArch64 pass this many vectors in registers.
inline constexpr int kStripVectors = 8;
inline constexpr int kStrip = kStripVectors * kLanes<float>;

/// Three 16-bit fields hold the current strip's first element under each `Addressing`. Two bytes follow: its
/// count of elements, and how many of the first it shares with the strip before.
using Cursor = uint64_t;

using HandlerFunction = void (*)(const Operation*, std::byte* const*, Cursor, Floats, Floats, Floats, Floats,
                                 Floats, Floats, Floats, Floats);

inline Handler as_handler(HandlerFunction function) { return reinterpret_cast<Handler>(function); }

FUSELET_INLINE int elements_in_strip(Cursor cursor) { return static_cast<uint8_t>(cursor >> 48); }
FUSELET_INLINE int repeated_in_strip(Cursor cursor) { return static_cast<int>(cursor >> 56); }

template <class T>
FUSELET_INLINE T* strip_at(Location location, std::byte* const* pointers, Cursor cursor) {
  const auto element = static_cast<uint16_t>(cursor >> location.cursor_shift());
  return reinterpret_cast<T*>(pointers[location.pointer()]) + element;
}

/// Continues at `operation` with nothing in the accumulator.
FUSELET_INLINE void jump_to(const Operation* operation, std::byte* const* pointers, Cursor cursor) {
  const Floats z{};
  reinterpret_cast<HandlerFunction>(operation->handler)(operation, pointers, cursor, z, z, z, z, z, z, z, z);
}

enum class OperandTypes { Any, Number, Floating, Bits };

/// `Formula<opcode>` holds a row of `FUSELET_FORMULAS`.
template <Opcode>
struct Formula;

#define FUSELET_FORMULA_ROW(Name, formula, count, cost, types)  \
  template <>                                                   \
  struct Formula<Opcode::Name> {                                \
    static constexpr int kOperands = count, kCost = cost;       \
    static constexpr OperandTypes kTypes = OperandTypes::types; \
    template <class... T>                                       \
    FUSELET_INLINE static auto apply(T... operands) {           \
      return formulas::formula(operands...);                    \
    }                                                           \
  };
FUSELET_FORMULAS(FUSELET_FORMULA_ROW)
#undef FUSELET_FORMULA_ROW

// These spare a blend: a lane with all its bits set is a NaN.
template <>
FUSELET_INLINE auto Formula<Opcode::Maximum>::apply(Floats a, Floats b) {
  return (Floats)((Ints)larger(a, b) | (a != a));
}
template <>
FUSELET_INLINE auto Formula<Opcode::Minimum>::apply(Floats a, Floats b) {
  return (Floats)((Ints)smaller(a, b) | (a != a));
}

struct Identity {
  static constexpr int kOperands = 1;
  template <class T>
  FUSELET_INLINE static T apply(T x) {
    return x;
  }
};

/// Whether there is a float32 form that works on the accumulator. The other dear formulas are too rare to
/// repay the code.
template <Opcode opcode>
inline constexpr bool kInRegisters =
    (Formula<opcode>::kCost < 10 && Formula<opcode>::kTypes != OperandTypes::Bits) || opcode == Opcode::Exp ||
    opcode == Opcode::Sigmoid || opcode == Opcode::Tanh || opcode == Opcode::Erf;

Handler in_registers(Opcode opcode, Sources sources);
Handler in_memory(Opcode opcode, DType result, DType operand);
Reducer reducer(Reduction reduction, DType dtype, bool squares);
Reducer mean_after_variance();
void copy(const Copy& how, std::byte* to, const std::byte* from, int64_t planes, int64_t rows,
          int64_t columns);
void splice(std::byte* to, std::byte* const* sources, std::span<const SplicedRows> parts);
/// Copies past the caches.
void stream(std::byte* to, const std::byte* from, int64_t bytes);
void end_streams();
void fill(int64_t size, std::byte* strip, const std::byte* element);

}  // namespace fl::cpu::FUSELET_ISA
