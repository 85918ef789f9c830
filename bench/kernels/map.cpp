// Maps and reductions, all over a matrix of pixels by channels.
#include <cmath>

#include "core/error.h"
#include "trial.h"

namespace fl::bench {
namespace {

constexpr DType kFloat = DType::Float32;

/// Writes the program and the loop of a map side by side.
class Map {
 public:
  Map(Trial& trial, int64_t rows, int64_t columns)
      : trial(trial), rows(rows), columns(columns), loop_{{rows, columns}} {}

  /// An input, and the instruction that loads it.
  struct Input {
    int value;
    Trial::Formula at;
  };

  Input input(Strides strides, const Trial::Formula& formula = {}) {
    const SlotId slot =
        trial.input(kFloat, (rows - 1) * strides[0] + (columns - 1) * strides[1] + 1, formula);
    loop_.inputs.push_back({slot, strides});
    return {add({Opcode::Load, kFloat, {}, static_cast<int>(loop_.inputs.size()) - 1}),
            [=, &trial = trial, columns = columns](int64_t i) {
              return trial.at(slot, i / columns * strides[0] + i % columns * strides[1]);
            }};
  }
  Input dense(const Trial::Formula& formula = {}) { return input({columns, 1}, formula); }

  int scalar(double value) {
    loop_.arguments.push_back(trial.argument({.real = value}));
    return add({Opcode::Argument, kFloat, {}, static_cast<int>(loop_.arguments.size()) - 1});
  }
  int apply(Opcode opcode, int a, int b = 0, int c = 0) { return add({opcode, kFloat, {a, b, c}}); }

  void store(int value, Trial::Formula expected) {
    program_.outputs.push_back({value});
    loop_.outputs.push_back({trial.output(kFloat, rows * columns, std::move(expected)), {columns, 1}});
  }

  void reduce(int value, Reduction reduction, int axis, Trial::Formula expected) {
    program_.outputs.push_back({value, reduction});
    loop_.reduced = 1 << axis;
    const DType dtype = reduction == Reduction::ArgMax ? DType::Int64 : kFloat;
    loop_.outputs.push_back(
        {trial.output(dtype, axis ? rows : columns, std::move(expected)), {axis, 1 - axis}});
  }

  void compile() { trial.compile(MapStep{program_, {loop_}}); }

  Trial& trial;
  const int64_t rows, columns;

 private:
  int add(Instruction instruction) {
    program_.code.push_back(instruction);
    return program_.code.size() - 1;
  }

  Program program_;
  Loop loop_;
};

void add(Map& m) {
  const auto a = m.dense(), b = m.dense();
  m.store(m.apply(Opcode::Add, a.value, b.value), [=](int64_t i) { return a.at(i) + b.at(i); });
}

void hyperbolic_tangent(Map& m) {
  const auto x = m.dense();
  m.store(m.apply(Opcode::Tanh, x.value), [=](int64_t i) { return std::tanh(x.at(i)); });
}

void transpose(Map& m) {
  const auto x = m.input({1, m.rows});
  m.store(x.value, x.at);
}

void normalize_and_relu(Map& m) {
  const auto x = m.dense(), scale = m.input({0, 1}), shift = m.input({0, 1});
  m.store(m.apply(Opcode::Relu, m.apply(Opcode::MulAdd, x.value, scale.value, shift.value)),
          [=](int64_t i) { return std::max(x.at(i) * scale.at(i) + shift.at(i), 0.0); });
}

void adam(Map& m) {
  const auto g = m.dense(), first = m.dense(), second = m.dense([](int64_t i) { return 1 + i % 7; }),
             weight = m.dense();
  const auto blend = [&](int old, int fresh, double keep) {
    return m.apply(Opcode::MulAdd, old, m.scalar(keep), m.apply(Opcode::Mul, fresh, m.scalar(1 - keep)));
  };
  const int mean = blend(first.value, g.value, 0.9),
            square = blend(second.value, m.apply(Opcode::Mul, g.value, g.value), 0.999);
  const int step =
      m.apply(Opcode::Div, mean, m.apply(Opcode::Add, m.apply(Opcode::Sqrt, square), m.scalar(1e-8)));
  const auto new_mean = [=](int64_t i) { return 0.9 * first.at(i) + 0.1 * g.at(i); };
  const auto new_square = [=](int64_t i) { return 0.999 * second.at(i) + 0.001 * g.at(i) * g.at(i); };
  m.store(mean, new_mean);
  m.store(square, new_square);
  m.store(m.apply(Opcode::MulAdd, step, m.scalar(-0.1), weight.value),
          [=](int64_t i) { return weight.at(i) - 0.1 * new_mean(i) / (std::sqrt(new_square(i)) + 1e-8); });
}

void channel_moments(Map& m) {
  const auto x = m.dense();
  const auto average = [rows = m.rows, columns = m.columns](int64_t channel, const Trial::Formula& term) {
    return sum_of(rows, [&](int64_t row) { return term(row * columns + channel); }) / rows;
  };
  m.reduce(x.value, Reduction::Mean, 0, [=](int64_t c) { return average(c, x.at); });
  m.reduce(x.value, Reduction::Variance, 0, [=](int64_t c) {
    const double mean = average(c, x.at);
    return average(c, [&](int64_t i) { return std::pow(x.at(i) - mean, 2); });
  });
}

void row_sums(Map& m) {
  const auto x = m.dense();
  m.reduce(x.value, Reduction::Sum, 1, [=, n = m.columns](int64_t row) {
    return sum_of(n, [&](int64_t j) { return x.at(row * n + j); });
  });
}

/// As the gradient of a normalisation takes them.
template <int axis>
void sums_of_products(Map& m) {
  const auto g = m.dense(), x = m.dense(), centre = m.input({axis, 1 - axis});
  const auto total = [rows = m.rows, n = m.columns](const Trial::Formula& term) {
    return [=](int64_t i) {
      return sum_of(axis ? n : rows, [&](int64_t j) { return term(axis ? i * n + j : j * n + i); });
    };
  };
  m.reduce(g.value, Reduction::Sum, axis, total(g.at));
  m.reduce(m.apply(Opcode::Mul, g.value, m.apply(Opcode::Sub, x.value, centre.value)), Reduction::Sum, axis,
           total([=](int64_t i) { return g.at(i) * (x.at(i) - centre.at(i)); }));
}

void row_argmax(Map& m) {
  const auto x = m.dense();
  m.reduce(x.value, Reduction::ArgMax, 1, [=, n = m.columns](int64_t row) {
    int64_t best = 0;
    for (int64_t j = 1; j < n; ++j)
      if (x.at(row * n + j) > x.at(row * n + best)) best = j;
    return best;
  });
}

void add_cases(std::vector<Case>& cases, int64_t rows, int64_t columns) {
  const std::pair<const char*, void (*)(Map&)> programs[] = {{"map add", add},
                                                             {"map tanh", hyperbolic_tangent},
                                                             {"map transpose", transpose},
                                                             {"map normalize+relu", normalize_and_relu},
                                                             {"map adam", adam},
                                                             {"reduce channel moments", channel_moments},
                                                             {"reduce row sums", row_sums},
                                                             {"reduce channel products", sums_of_products<0>},
                                                             {"reduce row products", sums_of_products<1>},
                                                             {"reduce row argmax", row_argmax}};
  for (const auto& program : programs) {
    cases.push_back({text(program.first, " ", rows, "x", columns), [=](Trial& trial) {
                       Map map(trial, rows, columns);
                       program.second(map);
                       map.compile();
                     }});
  }
}

}  // namespace

void add_map_cases(Cases& cases) {
  add_cases(cases.timed, 128 * 28 * 28, 32);
  add_cases(cases.timed, 256, 784);
  for (int64_t rows : {1, 7, 1031})
    for (int64_t columns : {1, 6, 16, 77}) add_cases(cases.awkward, rows, columns);
}

}  // namespace fl::bench
