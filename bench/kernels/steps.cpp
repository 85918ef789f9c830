// Pooling, cross-entropy, indexing and random numbers.
#include <cmath>

#include "core/error.h"
#include "formulas/random.h"
#include "trial.h"

namespace fl::bench {
namespace {

constexpr DType kFloat = DType::Float32;

/// Square windows without padding.
struct Pool {
  int64_t batch, channels, size, kernel, stride;
  int64_t pooled = (size - kernel) / stride + 1, taps = kernel * kernel;

  int64_t input_of(int64_t output, int64_t tap) const {
    const int64_t pixel = output / channels;
    const int64_t row = pixel / pooled % pooled * stride + tap / kernel,
                  column = pixel % pooled * stride + tap % kernel;
    return ((pixel / pooled / pooled * size + row) * size + column) * channels + output % channels;
  }

  /// The output whose tap reads an input, or -1.
  int64_t output_of(int64_t input, int64_t tap) const {
    const int64_t pixel = input / channels, row = pixel / size % size - tap / kernel,
                  column = pixel % size - tap % kernel;
    const auto reached = [&](int64_t i) { return i >= 0 && i % stride == 0 && i / stride < pooled; };
    if (!reached(row) || !reached(column)) return -1;
    return ((pixel / size / size * pooled + row / stride) * pooled + column / stride) * channels +
           input % channels;
  }
};

void set_up_pool(Trial& trial, const Pool& p, PoolPass pass) {
  const int64_t inputs = p.batch * p.size * p.size * p.channels,
                outputs = p.batch * p.pooled * p.pooled * p.channels;
  const WindowAxis axis{p.size, p.pooled, p.kernel, p.stride};
  PoolStep step{pass,    kFloat,  DType::UInt8, {p.batch, p.channels, 0, 0, 0, {{}, axis, axis}},
                kNoSlot, kNoSlot, kNoSlot};
  if (pass == PoolPass::Max || pass == PoolPass::Average) {
    step.x = trial.input(kFloat, inputs);
    const auto at = [=, &trial](int64_t output, int64_t tap) {
      return trial.at(step.x, p.input_of(output, tap));
    };
    const auto winner = [=](int64_t output) {
      int64_t best = 0;
      for (int64_t tap = 1; tap < p.taps; ++tap)
        if (at(output, tap) > at(output, best)) best = tap;
      return best;
    };
    step.y = trial.output(kFloat, outputs, [=](int64_t output) {
      if (pass == PoolPass::Max) return at(output, winner(output));
      return sum_of(p.taps, [&](int64_t tap) { return at(output, tap); }) / p.taps;
    });
    if (pass == PoolPass::Max) step.winners = trial.output(DType::UInt8, outputs, winner);
  } else {
    step.y = trial.input(kFloat, outputs);
    if (pass == PoolPass::MaxGrad)
      step.winners = trial.input(DType::UInt8, outputs, [&](int64_t i) { return i * i / 7 % p.taps; });
    step.x = trial.output(kFloat, inputs, [=, &trial](int64_t input) {
      return sum_of(p.taps, [&](int64_t tap) {
        const int64_t output = p.output_of(input, tap);
        if (output < 0) return 0.0;
        return trial.at(step.y, output) *
               (pass == PoolPass::MaxGrad ? trial.at(step.winners, output) == tap : 1.0 / p.taps);
      });
    });
  }
  trial.compile(step);
}

void add_pool(std::vector<Case>& cases, const Pool& p) {
  constexpr const char* names[] = {"max", "max gradient", "average", "average gradient"};
  for (int pass = 0; pass < 4; ++pass)
    cases.push_back(
        {text("pool ", names[pass], " ", p.batch, "*", p.channels, " ", p.size, "k", p.kernel, "s", p.stride),
         [=](Trial& trial) { set_up_pool(trial, p, static_cast<PoolPass>(pass)); }});
}

void set_up_cross_entropy(Trial& trial, int64_t rows, int64_t classes, bool backward) {
  const SlotId logits = trial.input(kFloat, rows * classes);
  const SlotId labels = trial.input(DType::Int64, rows, [&](int64_t row) { return row * 7 % classes; });
  const SlotId loss_grad = backward ? trial.input(kFloat, rows) : kNoSlot;
  const auto log_probability = [=, &trial](int64_t row, int64_t label) {
    return trial.at(logits, row * classes + label) - std::log(sum_of(classes, [&](int64_t c) {
             return std::exp(trial.at(logits, row * classes + c));
           }));
  };
  const SlotId out = trial.output(kFloat, backward ? rows * classes : rows, [=, &trial](int64_t i) {
    if (!backward) return -log_probability(i, trial.at(labels, i));
    const int64_t row = i / classes, c = i % classes;
    return (std::exp(log_probability(row, c)) - (c == trial.at(labels, row))) * trial.at(loss_grad, row);
  });
  trial.compile(CrossEntropyStep{kFloat, rows, classes, logits, labels, out, loss_grad});
}

void add_cross_entropy(std::vector<Case>& cases, int64_t rows, int64_t classes) {
  for (bool backward : {false, true})
    cases.push_back({text("cross-entropy ", backward ? "gradient " : "", rows, "x", classes),
                     [=](Trial& trial) { set_up_cross_entropy(trial, rows, classes, backward); }});
}

/// Looks up rows of a table, or adds to them, as an embedding does. Rows come in reverse order, each twice.
void set_up_index(Trial& trial, int64_t rows, int64_t width, bool gathers) {
  const SlotId index = trial.input(DType::Int64, 2 * rows, [&](int64_t i) { return rows - 1 - i % rows; });
  const SlotId given = trial.input(kFloat, (gathers ? 1 : 2) * rows * width);
  const auto reversed = [=, &trial](int64_t i, int64_t copy) {
    return trial.at(given, (rows - 1 - i / width % rows + copy * rows) * width + i % width);
  };
  const SlotId made =
      gathers ? trial.output(kFloat, 2 * rows * width, [=](int64_t i) { return reversed(i, 0); })
              : trial.output(
                    kFloat, rows * width, [=](int64_t i) { return 1 + reversed(i, 0) + reversed(i, 1); },
                    [](int64_t) { return 1; });
  trial.compile(IndexStep{gathers ? IndexStep::Kind::Gather : IndexStep::Kind::ScatterAdd,
                          kFloat,
                          {2 * rows, width},
                          0,
                          rows,
                          width,
                          {gathers ? given : made, {0, 1}},
                          {index, {1, 0}},
                          {gathers ? made : given, {width, 1}}});
}

void add_index(std::vector<Case>& cases, int64_t rows, int64_t width) {
  for (bool gathers : {true, false})
    cases.push_back({text("index ", gathers ? "gather " : "scatter-add ", rows, "x", width),
                     [=](Trial& trial) { set_up_index(trial, rows, width, gathers); }});
}

void set_up_random(Trial& trial, Sequence sequence, int64_t count) {
  // The counter carries into its upper word on the way.
  constexpr int64_t kSeed = 2024, kCounter = (int64_t{1} << 32) - 64, kBlock = formulas::kPhiloxBlock;
  constexpr double kProbability = 0.3;
  const DType dtype = sequence == Sequence::Bernoulli ? DType::Bool : kFloat;
  const SlotId out = trial.output(dtype, count, [=](int64_t i) -> double {
    const auto words = formulas::philox(kSeed, kCounter + i / (4 * kBlock) * kBlock + i % kBlock);
    const int draw = i / kBlock % 4;
    if (sequence == Sequence::Uniform) return formulas::uniform_float(words.word[draw]);
    if (sequence == Sequence::Bernoulli)
      return words.word[draw] < formulas::bernoulli_threshold(kProbability);
    const auto pair = formulas::normal_floats(words.word[draw & 2], words.word[draw | 1]);
    return draw % 2 ? pair.second : pair.first;
  });
  trial.compile(GenerateStep{sequence, dtype, count, out, trial.argument({.integer = kSeed}),
                             trial.argument({.integer = kCounter}), trial.argument({.real = kProbability})});
}

void add_random(std::vector<Case>& cases, int64_t count) {
  for (auto kind : {std::pair{"uniform", Sequence::Uniform},
                    {"normal", Sequence::Normal},
                    {"bernoulli", Sequence::Bernoulli}})
    cases.push_back({text("random ", kind.first, " ", count),
                     [=](Trial& trial) { set_up_random(trial, kind.second, count); }});
}

}  // namespace

void add_other_cases(Cases& cases) {
  for (const Pool& pool : {Pool{64, 6, 28, 2, 2}, {128, 32, 28, 2, 2}, {8, 64, 112, 3, 2}})
    add_pool(cases.timed, pool);
  add_cross_entropy(cases.timed, 128, 10);
  add_cross_entropy(cases.timed, 256, 1000);
  add_index(cases.timed, 4096, 128);
  add_random(cases.timed, 1 << 20);

  // Planes of row-major images.
  for (int64_t batch : {4, 9, 37})
    for (const Pool& pool : {Pool{batch, 1, 7, 2, 2},
                             {batch, 1, 35, 3, 1},
                             {batch, 1, 41, 3, 3},
                             {batch, 1, 37, 12, 12},
                             {batch, 1, 70, 4, 4}})
      add_pool(cases.awkward, pool);
  for (int64_t size : {1, 6, 16, 77}) {
    for (const Pool& pool : {Pool{3, size, 9, 2, 2}, {2, size, 12, 3, 2}, {1, size, 5, 5, 1}})
      add_pool(cases.awkward, pool);
    add_cross_entropy(cases.awkward, 37, size);
    add_index(cases.awkward, 259, size);
    add_random(cases.awkward, size * size * size);
  }
}

}  // namespace fl::bench
