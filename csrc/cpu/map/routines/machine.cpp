// The map machine's loop, and its operations on the accumulator.
#include "cpu/map/routines/machine.h"

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/matmul/prefetcher.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// ReLU is the commonest operation of all, so it is spared a comparison and a blend.
struct QuickRelu {
  static constexpr int kOperands = 1;
  FUSELET_INLINE static Floats apply(Floats x) { return larger(Floats{}, x); }
};

struct Select {
  static constexpr int kOperands = 3;
  FUSELET_INLINE static Floats apply(Floats mask, Floats a, Floats b) {
    return formulas::where((Ints)mask < 0, a, b);
  }
};

template <Source source>
FUSELET_INLINE Floats operand(Location location, std::byte* const* pointers, Cursor cursor, int index,
                              Floats held) {
  if constexpr (source == Source::Accumulator) return held;
  const float* first = reinterpret_cast<float*>(pointers[location.pointer()]);
  if constexpr (source == Source::Scalar) return splat(*first);
  if constexpr (source == Source::HalfStrip) return load(first + index % (kStripVectors / 2) * kLanes<float>);
  return load(strip_at<float>(location, pointers, cursor) + index * kLanes<float>);
}

template <class F, Source... sources>
void accumulate(const Operation* operation, std::byte* const* pointers, Cursor cursor, Floats a0, Floats a1,
                Floats a2, Floats a3, Floats a4, Floats a5, Floats a6, Floats a7) {
  [&]<size_t... I>(std::index_sequence<I...>) __attribute__((always_inline)) {
    const auto apply = [&](int index, Floats held) __attribute__((always_inline)) {
      return (Floats)F::apply(operand<sources>(operation->operands[I], pointers, cursor, index, held)...);
    };
    a0 = apply(0, a0), a1 = apply(1, a1), a2 = apply(2, a2), a3 = apply(3, a3);
    a4 = apply(4, a4), a5 = apply(5, a5), a6 = apply(6, a6), a7 = apply(7, a7);
  }(std::make_index_sequence<sizeof...(sources)>{});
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

/// The formulas that meet per-channel values often enough to repay the code.
template <class F>
constexpr bool kReadsHalfStrips =
    std::is_same_v<F, Formula<Opcode::Sub>> || std::is_same_v<F, Formula<Opcode::MulAdd>>;

/// Turns the run-time sources into template arguments, one operand at a time.
template <class F, Source... known>
Handler reading(Sources sources) {
  if constexpr (sizeof...(known) == F::kOperands) {
    return as_handler(accumulate<F, known...>);
  } else {
    const Source next = sources[sizeof...(known)];
    if constexpr (((known != Source::Accumulator) && ...))
      if (next == Source::Accumulator) return reading<F, known..., Source::Accumulator>(sources);
    // Reading a scalar as a strip is just as right, and an operation on scalars alone runs only once.
    if constexpr (sizeof...(known) + 1 < F::kOperands || ((known != Source::Scalar) || ...))
      if (next == Source::Scalar) return reading<F, known..., Source::Scalar>(sources);
    if constexpr (kReadsHalfStrips<F>)
      if (next == Source::HalfStrip) return reading<F, known..., Source::HalfStrip>(sources);
    return reading<F, known..., Source::Strip>(sources);
  }
}

template <Opcode opcode>
Handler formula_reading(Sources sources) {
  if constexpr (opcode == Opcode::Relu)
    return reading<QuickRelu>(sources);
  else if constexpr (opcode == Opcode::Where)
    return reading<Select>(sources);
  else if constexpr (kInRegisters<opcode>)
    return reading<Formula<opcode>>(sources);
  else
    return nullptr;
}

/// A strip of set lanes between two of clear ones.
constexpr auto kWindow = [] {
  std::array<int32_t, 3 * kStrip> lanes{};
  std::fill_n(lanes.begin() + kStrip, kStrip, -1);
  return lanes;
}();

template <Source source, bool folds>
void add_to_sums(const Operation* operation, std::byte* const* pointers, Cursor cursor, Floats a0, Floats a1,
                 Floats a2, Floats a3, Floats a4, Floats a5, Floats a6, Floats a7) {
  constexpr int n = kLanes<float>;
  Floats a[] = {a0, a1, a2, a3, a4, a5, a6, a7};
#pragma GCC unroll 8
  for (int i = 0; i < kStripVectors; ++i)
    a[i] = operand<source>(operation->operands[0], pointers, cursor, i, a[i]);
  float* sums = strip_at<float>(operation->result, pointers, cursor);
  const auto add = [&](const auto& term) __attribute__((always_inline)) {
    if constexpr (folds) {
      store(sums, load(sums) + (((term(0) + term(1)) + (term(2) + term(3))) +
                                ((term(4) + term(5)) + (term(6) + term(7)))));
    } else {
#pragma GCC unroll 8
      for (int i = 0; i < kStripVectors; ++i) store(sums + i * n, load(sums + i * n) + term(i));
    }
  };
  if (cursor >> 48 == kStrip) {
    add([&](int i) { return a[i]; });
  } else {
    const int32_t* fresh = &kWindow[2 * kStrip - elements_in_strip(cursor) - repeated_in_strip(cursor)];
    add([&](int i) { return (Floats)((Ints)a[i] & load(fresh + i * n)); });
  }
  ++operation;
  reinterpret_cast<HandlerFunction>(operation->handler)(operation, pointers, cursor, a[0], a[1], a[2], a[3],
                                                        a[4], a[5], a[6], a[7]);
}

Handler summing(Source source, bool folds) {
  using enum Source;
  if (source == Accumulator)
    return as_handler(folds ? add_to_sums<Accumulator, true> : add_to_sums<Accumulator, false>);
  return as_handler(folds ? add_to_sums<Strip, true> : add_to_sums<Strip, false>);
}

void stop(const Operation*, std::byte* const*, Cursor, Floats, Floats, Floats, Floats, Floats, Floats, Floats,
          Floats) {}

void spacer(const Operation* operation, std::byte* const* pointers, Cursor cursor, Floats a0, Floats a1,
            Floats a2, Floats a3, Floats a4, Floats a5, Floats a6, Floats a7) {
  ++operation;
  reinterpret_cast<HandlerFunction>(operation->handler)(operation, pointers, cursor, a0, a1, a2, a3, a4, a5,
                                                        a6, a7);
}

template <bool for_writing>
void prefetch(const Operation* operation, std::byte* const* pointers, Cursor cursor, Floats, Floats, Floats,
              Floats, Floats, Floats, Floats, Floats) {
  const auto* later =
      reinterpret_cast<std::byte*>(strip_at<float>(operation->operands[0], pointers, cursor)) +
      operation->immediate;
#pragma GCC unroll 8
  for (int i = 0; i < kStripVectors * kVectorBytes; i += kCacheLine)
    for_writing ? prefetch_for_writing(later + i) : __builtin_prefetch(later + i);
  jump_to(operation + 1, pointers, cursor);
}

void run(const Operation* code, std::byte** pointers, const Sweep& sweep) {
  constexpr int n = std::min(kLanes<int64_t>, Sweep::kPadding);
  const Cursor whole = Cursor{kStrip} << 48, wrapped = Cursor(sweep.period) << 16;
  const int phase = sweep.begin && sweep.period ? sweep.begin % sweep.period : 0;
  const Cursor first = whole | Cursor(phase) << 16 | sweep.begin;
  const int last = sweep.last;
  const int64_t* offsets = sweep.offsets;
  for (int runs = sweep.runs; runs > 0; --runs) {
    for (int i = 0; i < sweep.moving; i += n, offsets += n) {
      Vec<int64_t, n> moved;
      std::memcpy(&moved, sweep.origins + i, sizeof moved);
      moved += load<int64_t, n>(offsets);
      std::memcpy(pointers + i, &moved, sizeof moved);
    }
    Cursor cursor = first;
    for (; static_cast<uint16_t>(cursor) < last; cursor += kStrip << 16 | kStrip) {
      if ((cursor & 0xffff0000) == wrapped) cursor -= wrapped;
      jump_to(code, pointers, cursor);
    }
    if ((cursor & 0xffff0000) == wrapped) cursor -= wrapped;
    const Cursor back = static_cast<uint16_t>(cursor) - last;
    jump_to(code, pointers,
            cursor - (back << 16 | back) - (Cursor(last + kStrip - sweep.end) << 48) + (back << 56));
  }
#if defined(__AVX__)
  // Compilers leave this out after passing vectors, and the caller's SSE code would run many times slower.
  _mm256_zeroupper();
#endif
}

}  // namespace

Handler in_registers(Opcode opcode, Sources sources) {
  switch (opcode) {
    case Opcode::Load: return reading<Identity>(sources);
#define FUSELET_CASE(Name, ...) \
  case Opcode::Name: return formula_reading<Opcode::Name>(sources);
      FUSELET_FORMULAS(FUSELET_CASE)
#undef FUSELET_CASE
    default: return nullptr;
  }
}

const MapRoutines& map_routines() {
  static const MapRoutines routines{kStrip,
                                    kLanes<float>,
                                    run,
                                    as_handler(stop),
                                    as_handler(spacer),
                                    as_handler(prefetch<false>),
                                    as_handler(prefetch<true>),
                                    in_registers,
                                    summing,
                                    in_memory,
                                    reducer,
                                    mean_after_variance(),
                                    copy,
                                    splice,
                                    end_streams,
                                    fill};
  return routines;
}

}  // namespace fl::cpu::FUSELET_ISA
