// Counting and random sequences. Vector lanes take consecutive Philox counters; `formulas/random.h` says
// which elements their words become.
#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "cpu/vector_random.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using formulas::kPhiloxBlock;
using Word = Vec<uint32_t>;

/// Elements are made in batches: first their words, in the order of 32-bit draws, and then their values.
constexpr int64_t kBatchCounters = 8 * kPhiloxBlock, kBatchWords = 4 * kBatchCounters;

void fill_words(uint32_t* words, uint64_t seed, uint64_t first_counter, int64_t counters) {
  for (int64_t i = 0; i < counters; i += kLanes<uint32_t>) {
    const uint64_t counter = first_counter + i;
    const Word low = lane_indices<uint32_t>() + static_cast<uint32_t>(counter);
    const Word high = static_cast<uint32_t>(counter >> 32) - (Word)(low < static_cast<uint32_t>(counter));
    const formulas::Words<Word> drawn = formulas::philox(seed, low, high);
#pragma GCC unroll 4
    for (int draw = 0; draw < 4; ++draw) store(words + formulas::drawn_element<4>(i, draw), drawn.word[draw]);
  }
}

/// Sets the two 64-bit elements of each counter to the pair that `convert` makes of its words.
template <class T, class F>
void convert_pairs(T* out, const uint32_t* words, int64_t counters, const F& convert) {
  for (int64_t i = 0; i < counters; ++i) {
    formulas::Words<unsigned> drawn;
    for (int draw = 0; draw < 4; ++draw) drawn.word[draw] = words[formulas::drawn_element<4>(i, draw)];
    const auto [first, second] = convert(drawn);
    out[formulas::drawn_element<2>(i, 0)] = first;
    out[formulas::drawn_element<2>(i, 1)] = second;
  }
}

template <class F>
auto from_halves(F convert) {
  return [=](const formulas::Words<unsigned>& w) {
    return std::pair(convert(w.word[0], w.word[1]), convert(w.word[2], w.word[3]));
  };
}

void convert_normal(float* out, const uint32_t* words, int64_t counters) {
  for (int64_t i = 0; i < counters; i += kLanes<float>) {
    for (int draw = 0; draw < 4; draw += 2) {
      const int64_t a = formulas::drawn_element<4>(i, draw), b = formulas::drawn_element<4>(i, draw + 1);
      const auto [first, second] = formulas::normal_floats(load(words + a), load(words + b));
      store(out + a, first);
      store(out + b, second);
    }
  }
}

void convert_bernoulli(uint8_t* __restrict out, const uint32_t* words, int64_t count, double probability) {
  const uint64_t threshold = formulas::bernoulli_threshold(probability);
  if (threshold >> 32) return std::fill(out, out + count, 1);
  for (int64_t i = 0; i < count; ++i) out[i] = words[i] < static_cast<uint32_t>(threshold);
}

class Generate final : public Kernel {
 public:
  Generate(const GenerateStep& step, int threads)
      : step_(step),
        size_(size_of(step.dtype)),
        draws_(size_ == 8 ? 2 : 4),
        threads_(useful_threads(threads, step.count * (step.sequence == Sequence::Normal ? 5 : 2))) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kTaskElements = 8 * kBatchWords;
    parallel_for(threads_, ceil_div(step_.count, kTaskElements), [&](int64_t task, int) {
      const int64_t end = std::min((task + 1) * kTaskElements, step_.count), batch = draws_ * kBatchCounters;
      for (int64_t first = task * kTaskElements; first < end; first += batch)
        fill_batch(frame, first, std::min(batch, end - first));
    });
  }

 private:
  void fill_batch(const Frame& frame, int64_t first, int64_t count) const {
    std::byte* out = frame.at<std::byte>(step_.out) + first * size_;
    if (step_.sequence == Sequence::Count) {
      for (int64_t i = 0; i < count; ++i) reinterpret_cast<int64_t*>(out)[i] = first + i;
      return;
    }
    alignas(kVectorBytes) uint32_t words[kBatchWords];
    const int64_t counters = round_up(ceil_div(count, draws_), kPhiloxBlock);
    const uint64_t counter = frame.arguments[step_.counter].integer;
    fill_words(words, frame.arguments[step_.seed].integer, counter + first / draws_, counters);
    if (count == counters * draws_) return convert(frame, out, words, counters);
    alignas(kVectorBytes) std::byte surplus[sizeof(words)];
    convert(frame, surplus, words, counters);
    std::memcpy(out, surplus, count * size_);
  }

  void convert(const Frame& frame, std::byte* out, const uint32_t* words, int64_t counters) const {
    const bool normal = step_.sequence == Sequence::Normal;
    auto* floats = reinterpret_cast<float*>(out);
    auto* doubles = reinterpret_cast<double*>(out);
    if (step_.sequence == Sequence::Bernoulli)
      convert_bernoulli(reinterpret_cast<uint8_t*>(out), words, 4 * counters,
                        frame.arguments[step_.probability].real);
    else if (step_.sequence == Sequence::Bits)
      convert_pairs(
          reinterpret_cast<int64_t*>(out), words, counters,
          from_halves([](unsigned low, unsigned high) { return formulas::random_bits(low, high); }));
    else if (step_.dtype == DType::Float64 && normal)
      convert_pairs(doubles, words, counters,
                    [](const auto& drawn) { return formulas::normal_doubles(drawn); });
    else if (step_.dtype == DType::Float64)
      convert_pairs(doubles, words, counters, from_halves([](unsigned low, unsigned high) {
                      return formulas::uniform_double(low, high);
                    }));
    else if (normal)
      convert_normal(floats, words, counters);
    else
      for (int64_t i = 0; i < 4 * counters; i += kLanes<float>)
        store(floats + i, formulas::uniform_float(load(words + i)));
  }

  const GenerateStep& step_;
  int64_t size_, draws_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const GenerateStep& step, int threads) {
  return std::make_unique<Generate>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
