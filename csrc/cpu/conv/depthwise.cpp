#include "cpu/conv/depthwise.h"

#include "cpu/conv/gaps.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class Depthwise final : public Convolution<T> {
 public:
  Depthwise(const Correlation& problem, int threads) : strips_(problem, threads) {
    this->pieces = this->prepare_tasks = strips_.pieces();
    this->prepared_size = strips_.size_of(strips_.channels);
    this->form = problem.form(Layout::Depthwise, 0);
    this->scratch = strips_.scratch();
    this->cycles = strips_.cycles(threads);
  }

  int64_t units(int64_t images) const override { return strips_.boxes.count(images); }

  void prepare(const Operands<T>& operands, int64_t piece) const override {
    const Range channels = strips_.channels_of(piece);
    T* const to = operands.prepared + strips_.size_of(channels.begin);
    strips_.for_each_weight(channels,
                            [&](int64_t weight, int64_t laid) { to[laid] = operands.weights[weight]; });
  }

  void compute(const Operands<T>& operands, int64_t piece, int64_t unit, T* scratch) const override {
    const Range channels = strips_.channels_of(piece);
    const Box box = strips_.boxes.at(operands.images, unit);
    if (strips_.problem.has_gaps) fill_gaps(strips_.problem, operands, box, channels);
    Prefetcher ahead;
    strips_.fetch_next(ahead, operands, channels, unit);
    strips_.for_each_place(operands.source, box, scratch,
                           [&](const Place& place) { run(operands, place, channels, ahead); });
  }

 private:
  using Place = Strips<T>::Place;

  [[gnu::noinline]] void run(const Operands<T>& operands, const Place& place, Range channels,
                             Prefetcher& ahead) const {
    constexpr int lanes = kLanes<T>;
    const bool plain = operands.ending.is_plain();
    const int64_t turns = strips_.turns, tap_step = strips_.tap_step, turn_size = strips_.taps * lanes;
    const T* first = operands.prepared + strips_.size_of(channels.begin);
    for (int64_t c = channels.begin; c < channels.end; c += lanes, first += turns * turn_size) {
      ahead.step();
      Strip<T> strip{};
      for (int64_t turn = turns - 1;; --turn) {
        const T* const weights = first + turn * turn_size;
        Strips<T>::for_each_run(
            place, c, [&]<int Taps>(int64_t weight, const auto& for_each_product) FUSELET_INLINED {
              Vec<T> factors[Taps];
              unrolled<Taps>([&](int tap)
                                 FUSELET_INLINED { factors[tap] = load(weights + weight + tap * tap_step); });
              for_each_product([&](int i, int tap, Vec<T> pixel) FUSELET_INLINED {
                strip.sums[i][0] = multiply_add(pixel, factors[tap], strip.sums[i][0]);
              });
            });
        if (turn == 0) break;
        Strips<T>::swap_lanes(strip, turn);
      }
      const auto element_of = [&](int i) FUSELET_INLINED {
        return place.target + std::min(i, place.pixels - 1) * place.target_step + c;
      };
      if (!plain) operands.ending.apply(strip, c, element_of);
      store_strip(strip, place, operands.target + place.target + c, channels.end - c);
    }
  }

  FUSELET_INLINE static void store_strip(Strip<T>& strip, const Place& place, T* to, int64_t lanes) {
    const int64_t step = place.target_step;
    const int pixels = opaque(place.pixels);
    if (lanes >= kLanes<T>) [[likely]] {
      // Backwards, with the pixels past the end of the row on the last one, which then overwrites them.
      to += (pixels - 1) * step;
      return unrolled<kSpan>([&](int i) FUSELET_INLINED {
        store(to, strip.sums[kSpan - 1 - i][0]);
        to -= kSpan - 1 - i < pixels ? step : 0;
      });
    }
    Vec<T> sums[kSpan];
    strip.each([&](int i, int, Vec<T> sum) FUSELET_INLINED { sums[i] = sum; });
    for (int i = 0; i < pixels; ++i) store_first(to + i * step, sums[i], lanes);
  }

  Strips<T> strips_;
};

template <class T>
class DepthwiseGradient final : public WeightGradient<T> {
 public:
  DepthwiseGradient(const Correlation& problem, int threads) : strips_(problem, threads) {
    this->pieces = strips_.pieces();
    this->sums_size = strips_.size_of(strips_.block);
    this->scratch = strips_.scratch() + this->sums_size;
    this->cycles = 1.1 * strips_.cycles(threads);
  }

  int64_t units(int64_t images) const override { return strips_.boxes.count(images); }

  void accumulate(const Operands<T>& operands, int64_t piece, int64_t unit, bool first, T* sums,
                  T* scratch) const override {
    // Each unit starts from zero, which keeps the rounding error small.
    T* const terms = first ? sums : scratch + strips_.scratch();
    std::fill_n(terms, this->sums_size, T{0});
    const Range channels = strips_.channels_of(piece);
    Prefetcher ahead;
    strips_.fetch_next(ahead, operands, channels, unit);
    strips_.for_each_place(operands.source, strips_.boxes.at(operands.images, unit), scratch,
                           [&](const Place& place) { add(operands, place, channels, terms, ahead); });
    for (int64_t i = 0; !first && i < this->sums_size; i += kLanes<T>)
      store(sums + i, load(sums + i) + load(terms + i));
  }

  void emit(int64_t piece, T* sums, T* weights) const override {
    strips_.for_each_weight(strips_.channels_of(piece),
                            [&](int64_t weight, int64_t laid) { weights[weight] = sums[laid]; });
  }

 private:
  using Place = Strips<T>::Place;

  FUSELET_INLINE static void gather(Strip<T>& strip, const Place& place, const T* first, int64_t step,
                                    int lanes) {
    T values[kSpan][kLanes<T>]{};
    for (int i = 0; i < place.pixels; ++i)
      for (int lane = 0; lane < lanes; ++lane) values[i][lane] = first[i * place.target_step + lane * step];
    strip.each([&](int i, int, Vec<T>& pixel) FUSELET_INLINED { pixel = load(values[i]); });
  }

  [[gnu::noinline]] void add(const Operands<T>& operands, const Place& place, Range channels, T* sums,
                             Prefetcher& ahead) const {
    const int64_t turns = strips_.turns, growth = strips_.growth, tap_step = strips_.tap_step,
                  turn_size = strips_.taps * kLanes<T>;
    for (int64_t c = channels.begin; c < channels.end; c += kLanes<T>) {
      ahead.step();
      Strip<T> strip;
      const T* const target = operands.target + place.target + c * growth;
      const int pixels = opaque(place.pixels);
      strip.each([&](int i, int, Vec<T>& pixel) FUSELET_INLINED {
        pixel = i < pixels ? load(target + i * place.target_step) : Vec<T>{};
      });
      for (int64_t turn = 0; turn < turns; ++turn, sums += turn_size) {
        if (growth > 1)
          gather(strip, place, target + turn, growth, std::min<int64_t>(kLanes<T>, channels.end - c));
        else if (turn > 0)
          Strips<T>::swap_lanes(strip, turn);
        Strips<T>::for_each_run(place, c,
                                [&]<int Taps>(int64_t weight, const auto& for_each_product) FUSELET_INLINED {
                                  Vec<T> terms[Taps]{};
                                  for_each_product([&](int i, int tap, Vec<T> pixel) FUSELET_INLINED {
                                    terms[tap] = multiply_add(pixel, strip.sums[i][0], terms[tap]);
                                  });
                                  unrolled<Taps>([&](int tap) FUSELET_INLINED {
                                    T* const to = sums + weight + tap * tap_step;
                                    store(to, load(to) + terms[tap]);
                                  });
                                });
      }
    }
  }

  Strips<T> strips_;
};

}  // namespace

template <class T>
std::unique_ptr<Convolution<T>> make_depthwise(const Correlation& problem, int threads) {
  return Strips<T>::applies(problem, false) ? std::make_unique<Depthwise<T>>(problem, threads) : nullptr;
}

template <class T>
std::unique_ptr<WeightGradient<T>> make_depthwise_gradient(const Correlation& forward, int threads) {
  return Strips<T>::applies(forward, true) ? std::make_unique<DepthwiseGradient<T>>(forward, threads)
                                           : nullptr;
}

template std::unique_ptr<Convolution<float>> make_depthwise(const Correlation&, int);
template std::unique_ptr<Convolution<double>> make_depthwise(const Correlation&, int);
template std::unique_ptr<WeightGradient<float>> make_depthwise_gradient(const Correlation&, int);
template std::unique_ptr<WeightGradient<double>> make_depthwise_gradient(const Correlation&, int);

}  // namespace fl::cpu::FUSELET_ISA
