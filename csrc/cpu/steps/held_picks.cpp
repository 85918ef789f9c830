#include "cpu/steps/held_picks.h"

#include "cpu/kernel.h"
#include "cpu/matmul/tile.h"
#include "cpu/steps/line_terms.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;

/// Fetches the next images a share at a time, if they are too small for the processor's own prefetching.
class Ahead {
 public:
  template <class Element, int N>
  Ahead(Abreast<Element, N> images, bool is_wanted, int64_t shares)
      : next_(reinterpret_cast<const char*>(images[N])) {
    constexpr int64_t kLargestBytes = 64 << 10;
    const int64_t bytes = N * images.pitch * sizeof(Element);
    share_ = is_wanted && bytes <= kLargestBytes ? round_up(bytes / shares, kCacheLine) : 0;
  }

  FUSELET_INLINE void fetch_share() {
    for (const char* const end = next_ + share_; next_ < end; next_ += kCacheLine)
      __builtin_prefetch(next_, 0, 2);
  }

 private:
  const char* next_;
  int64_t share_;
};

/// One vector of each of N images' lines.
template <class Rule, int Held, int N>
FUSELET_INLINE void blend_vector(const LineTerms::Term* source, const LineTerms::Term* end,
                                 Abreast<const float, N> x, std::span<const Pick<float>> picks,
                                 V (&totals)[N]) {
  V held[N][Held];
  const auto take_line = [&](const auto& combine) FUSELET_INLINED {
    const V weight = splat(source->weight);
    const Abreast<const float, N> line{opaque(x.first + source->place), x.pitch};
    unrolled<N * Held>([&](int i) FUSELET_INLINED {
      combine(held[i / Held][i % Held], weight, load(line[i / Held] + i % Held * kStep));
    });
  };
  take_line([](V& sum, V weight, V value) FUSELET_INLINED { sum = Rule::first(weight, value); });
  while (++source != end)
    take_line([](V& sum, V weight, V value) FUSELET_INLINED { sum = Rule::add(sum, weight, value); });

  const auto take_pick = [&](const Pick<float>& pick, const auto& combine) FUSELET_INLINED {
    const MaskOf<V> places = pick.held_places;
    x.each([&](int k) FUSELET_INLINED {
      V value = permute(held[k][0], places);
      unrolled<Held - 1>([&](int j) FUSELET_INLINED {
        value = places >= (j + 1) * kStep ? permute(held[k][j + 1], places) : value;
      });
      combine(totals[k], pick.weights, Rule::only(value, pick.is_new));
    });
  };
  take_pick(picks[0], [](V& sum, V weight, V value) FUSELET_INLINED { sum = Rule::first(weight, value); });
  for (const Pick<float>& pick : picks.subspan(1))
    take_pick(pick, [](V& sum, V weight, V value) FUSELET_INLINED { sum = Rule::add(sum, weight, value); });
}

/// `y` starts at the band's first line. A vector may spill over into later lines of the band.
template <class Rule, int Held, int N>
[[gnu::noinline]] void blend_band(const Picks<float>& picks, const LineTerms& band, Abreast<const float, N> x,
                                  Abreast<float, N> y, int64_t input_line, int64_t line_size) {
  const Range elements = picks.elements();
  const bool is_whole = elements.size() == line_size;
  const float* last = y.first + (is_whole ? band.outputs.size() * line_size : elements.end) - kStep;
  const LineTerms::Term* first = band.terms;
  const int64_t lines = band.outputs.size();
  Ahead inputs(x, is_whole && 2 * band.inputs.size() * input_line > x.pitch, lines);
  Ahead outputs(y, is_whole && lines * line_size == y.pitch && y.pitch > x.pitch, lines);
  for (const auto [end, last_input] : band.lines()) {
    inputs.fetch_share(), outputs.fetch_share();
    float* to = y.first + elements.begin;
    for (const Picks<float>::Vector& vector : picks.vectors()) {
      V totals[N];
      if (first == end)
        y.each([&](int k) FUSELET_INLINED { totals[k] = V{}; });
      else
        blend_vector<Rule, Held>(first, end, x + vector.base, vector.picks, totals);
      if (to <= last) [[likely]]
        y.each([&](int k) FUSELET_INLINED { store(to + k * y.pitch, totals[k]); });
      else
        y.each([&](int k) FUSELET_INLINED { store_first(to + k * y.pitch, totals[k], last + kStep - to); });
      to += kStep;
    }
    first = end, y.first += line_size, last += is_whole ? 0 : line_size;
  }
}

}  // namespace

template <class Rule>
int64_t blend_in_registers(const Picks<float>& picks, const SparseMatrix<float>& matrices,
                           const ResampleAttributes& sizes, Range images, Range lines, const float* x,
                           float* y) {
  constexpr int64_t kElementsBetweenInterruptChecks = 1 << 17;
  if (picks.held() > kMostHeld || images.size() < kAbreast) return 0;
  // A lone line needs no blend, and picks from memory need no permutation if they are consecutive.
  if (sizes.input[0] * sizes.input[1] == 1 && picks.are_mostly_consecutive()) return 0;
  images.end -= images.size() % kAbreast;
  const int64_t line_size = sizes.output[2] * sizes.channels,
                output_size = sizes.output[0] * sizes.output[1] * line_size;
  const int64_t input_size = sizes.input[0] * sizes.input[1] * sizes.input[2] * sizes.channels;
  LineTerms band;
  for (int64_t unchecked = 0; lines.size() > 0;) {
    band.list(matrices, sizes, lines, sizes.input[2] * sizes.channels);
    if (band.outputs.size() == 0) return 0;
    with_constant<kMostHeld>(picks.held(), [&]<int Held>() {
      constexpr int n = kAbreast * (Held + 2) <= kVectorRegisters ? kAbreast : kAbreast / 2;
      for (int64_t image = images.begin; image < images.end; image += n) {
        blend_band<Rule, Held, n>(picks, band, {x + image * input_size, input_size},
                                  {y + image * output_size + lines.begin * line_size, output_size},
                                  sizes.input[2] * sizes.channels, line_size);
        unchecked += band.outputs.size() * picks.elements().size();
        if (unchecked >= kElementsBetweenInterruptChecks) unchecked = 0, check_interrupt();
      }
    });
    lines.begin = band.outputs.end;
  }
  return images.size();
}

#define FUSELET_INSTANTIATE(Rule)                                                            \
  template int64_t blend_in_registers<Rule>(const Picks<float>&, const SparseMatrix<float>&, \
                                            const ResampleAttributes&, Range, Range, const float*, float*);
FUSELET_INSTANTIATE(WeightedSum<float>)
FUSELET_INSTANTIATE(Largest)

}  // namespace fl::cpu::FUSELET_ISA
