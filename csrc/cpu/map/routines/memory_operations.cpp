// The map machine's operations from memory to memory: every type but float32, and its rarer formulas.
#include <bit>
#include <cstring>

#include "cpu/elements.h"
#include "cpu/map/routines/machine.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// Over a whole strip, in a loop that the compiler vectorizes.
struct WholeStrip {
  template <class F, class Result, class... In>
  FUSELET_INLINE static void loop(int, Result* __restrict out, const In*... in) {
    for (int i = 0; i < kStrip; ++i) out[i] = F::apply(in[i]...);
  }
};

struct ElementByElement {
  template <class F, class Result, class... In>
  FUSELET_INLINE static void loop(int count, Result* out, const In*... in) {
    for (int i = 0; i < count; ++i) out[i] = F::apply(in[i]...);
  }
};

struct VectorByVector {
  template <class F, class T, class... In>
  FUSELET_INLINE static void loop(int count, T* out, const In*... in) {
    // Several vectors at once hide the latency of a long formula.
    constexpr int n = kLanes<T>, vectors = F::kOperands == 1 ? 4 : 1;
    for (int i = 0; i < count; i += vectors * n) {
      Vec<T> results[vectors];
#pragma GCC unroll 4
      for (int k = 0; k < vectors; ++k) results[k] = F::apply(load(in + i + k * n)...);
#pragma GCC unroll 4
      for (int k = 0; k < vectors; ++k) store(out + i + k * n, results[k]);
    }
  }
};

template <class Style, class F, class Result, class... In>
void apply(const Operation* operation, std::byte* const* pointers, Cursor cursor, Floats, Floats, Floats,
           Floats, Floats, Floats, Floats, Floats) {
  [&]<size_t... I>(std::index_sequence<I...>) __attribute__((always_inline)) {
    Style::template loop<F>(elements_in_strip(cursor), strip_at<Result>(operation->result, pointers, cursor),
                            strip_at<In>(operation->operands[I], pointers, cursor)...);
  }(std::index_sequence_for<In...>{});
  jump_to(operation + 1, pointers, cursor);
}

void check(const Operation* operation, std::byte* const* pointers, Cursor cursor, Floats, Floats, Floats,
           Floats, Floats, Floats, Floats, Floats) {
  const auto* ok = strip_at<uint8_t>(operation->operands[0], pointers, cursor);
  const auto* value = strip_at<int64_t>(operation->operands[1], pointers, cursor);
  const auto* bound = strip_at<int64_t>(operation->operands[2], pointers, cursor);
  if (const auto* bad = static_cast<const uint8_t*>(std::memchr(ok, 0, elements_in_strip(cursor))))
    throw CheckError({operation->immediate, value[bad - ok], bound[bad - ok]});
  WholeStrip::loop<Identity>(kStrip, strip_at<int64_t>(operation->result, pointers, cursor), value);
  jump_to(operation + 1, pointers, cursor);
}

template <class Style, class F, class Result, class T>
Handler applying() {
  if constexpr (F::kOperands == 1)
    return as_handler(apply<Style, F, Result, T>);
  else if constexpr (F::kOperands == 2)
    return as_handler(apply<Style, F, Result, T, T>);
  else
    return as_handler(apply<Style, F, Result, T, T, T>);
}

template <Opcode opcode, class T>
Handler formula_on() {
  using F = Formula<opcode>;
  constexpr bool floating = std::is_floating_point_v<T>, single = std::is_same_v<T, float>;
  constexpr bool exponential = (opcode >= Opcode::Exp && opcode <= Opcode::Log1p) || opcode == Opcode::Tanh ||
                               opcode == Opcode::Sigmoid;
  constexpr bool has_vector_form = single ? opcode != Opcode::FloorDiv : floating && exponential;
  if constexpr (F::kTypes == (floating ? OperandTypes::Bits : OperandTypes::Floating))
    return nullptr;
  else if constexpr (single && kInRegisters<opcode> && F::kTypes != OperandTypes::Any)
    return nullptr;
  else if constexpr (opcode == Opcode::Where)
    return as_handler(apply<WholeStrip, F, T, uint8_t, T, T>);
  else if constexpr (F::kCost < 10)
    return applying<WholeStrip, F, std::conditional_t<is_comparison(opcode), uint8_t, T>, T>();
  else
    return applying<std::conditional_t<has_vector_form, VectorByVector, ElementByElement>, F, T, T>();
}

template <class To>
struct CastTo {
  template <class From>
  FUSELET_INLINE static To apply(From x) {
    return formulas::cast<To>(x);
  }
};

struct ToBFloat16 {
  template <class From>
  FUSELET_INLINE static uint16_t apply(From x) {
    return formulas::bfloat16_bits(std::bit_cast<uint32_t>(static_cast<float>(x)));
  }
};

template <class F>
struct FromBFloat16 {
  FUSELET_INLINE static auto apply(uint16_t x) { return F::apply(std::bit_cast<float>(uint32_t{x} << 16)); }
};

struct LogicalNot {
  FUSELET_INLINE static bool apply(uint8_t x) { return formulas::bit_not(x != 0); }
};

template <class F, class To>
Handler casting(DType from) {
  if (from == DType::BFloat16) return as_handler(apply<WholeStrip, FromBFloat16<F>, To, uint16_t>);
  return with_element_type(from, []<class From>() { return as_handler(apply<WholeStrip, F, To, From>); });
}

Handler cast(DType to, DType from) {
  if (to == DType::Bool) return casting<CastTo<bool>, uint8_t>(from);
  if (to == DType::BFloat16) return casting<ToBFloat16, uint16_t>(from);
  return with_element_type(to, [&]<class To>() { return casting<CastTo<To>, To>(from); });
}

template <class T>
Handler formula(Opcode opcode) {
  switch (opcode) {
#define FUSELET_CASE(Name, ...) \
  case Opcode::Name: return formula_on<Opcode::Name, T>();
    FUSELET_FORMULAS(FUSELET_CASE)
#undef FUSELET_CASE
    default: return nullptr;
  }
}

}  // namespace

Handler in_memory(Opcode opcode, DType result, DType operand) {
  if (opcode == Opcode::Load)
    return with_element_size(size_of(result),
                             []<class T>() { return as_handler(apply<WholeStrip, Identity, T, T>); });
  if (opcode == Opcode::Cast) return cast(result, operand);
  if (opcode == Opcode::Check) return as_handler(check);
  if (opcode == Opcode::Not && operand == DType::Bool)
    return as_handler(apply<WholeStrip, LogicalNot, uint8_t, uint8_t>);
  return with_element_type(operand, [&]<class T>() { return formula<T>(opcode); });
}

}  // namespace fl::cpu::FUSELET_ISA
