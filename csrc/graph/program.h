// A fused elementwise computation, as straight-line code over the values of one element.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/dtype.h"
#include "formulas/opcodes.h"

namespace fl {

enum class Opcode : uint8_t {
  Load,      ///< The element of `Loop::inputs[immediate]`.
  Argument,  ///< The run-time scalar `Loop::arguments[immediate]`, converted to the instruction's type.
  Failed,    ///< Bool: whether a check has failed and the host has not raised yet (`Traits::defers_checks`).
  Cast,      ///< Converts as C++ does; to bool it is `!= 0`, and to bfloat16 it rounds to nearest even.
  Check,  ///< (bool ok, int64 value, int64 bound): `value` if ok; else 0, and a `CheckFailure` is reported.
#define FUSELET_OPCODE(Name, ...) Name,
  FUSELET_FORMULAS(FUSELET_OPCODE)
#undef FUSELET_OPCODE
};

constexpr bool is_comparison(Opcode opcode) { return opcode >= Opcode::Equal && opcode <= Opcode::LessEqual; }

constexpr int operand_count(Opcode opcode) {
#define FUSELET_OPERAND_COUNT(Name, formula, count, ...) count,
  constexpr int counts[] = {0, 0, 0, 1, 3, FUSELET_FORMULAS(FUSELET_OPERAND_COUNT)};
#undef FUSELET_OPERAND_COUNT
  return counts[static_cast<int>(opcode)];
}

/// Defines one value, which later instructions name by its position. Only Load and Cast meet bfloat16.
struct Instruction {
  Opcode opcode;
  DType dtype;                    ///< Of the result.
  std::array<int, 3> operands{};  ///< The first `operand_count(opcode)` are used.
  int immediate = 0;              ///< For Check, a `CheckKind`.

  bool operator==(const Instruction&) const = default;
};

/// How an output combines the elements along a loop's reduced axes, which are never empty.
///
/// Reduced values are never bool or bfloat16. Sum and Product take int64 or floating values, Mean and
/// Variance floating ones, and all stay accurate over any count. Variance divides by the count. Max and Min
/// propagate NaN. ArgMax and ArgMin give the first winner's int64 position, a NaN winning, and have at most
/// one reduced axis. Every other output has its value's type.
enum class Reduction : uint8_t { None, Sum, Mean, Variance, Product, Max, Min, ArgMax, ArgMin };

struct Output {
  int value;  ///< An instruction's position.
  Reduction reduction = Reduction::None;

  bool operator==(const Output&) const = default;
};

struct Program {
  std::vector<Instruction> code;
  std::vector<Output> outputs;

  bool operator==(const Program&) const = default;
};

}  // namespace fl
