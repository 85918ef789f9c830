// One step on made-up data, with a plain formula for each element that it should produce.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "graph/backend.h"

namespace fl::bench {

class Trial {
 public:
  using Formula = std::function<double(int64_t index)>;

  explicit Trial(Backend& backend) : backend_(backend) {}
  Trial(const Trial&) = delete;
  ~Trial();

  /// Uniform in [-1, 1) unless a formula gives the elements.
  SlotId input(DType dtype, int64_t count, const Formula& formula = {});
  /// Uniform in [-1, 1) with the probability `density`, and otherwise zero.
  SlotId sparse_input(DType dtype, int64_t count, double density);
  /// With `initial`, the step updates it in place.
  SlotId output(DType dtype, int64_t count, Formula expected, const Formula& initial = {});
  ArgumentId argument(Argument value);
  /// An element of an input.
  double at(SlotId slot, int64_t index) const;

  void compile(Step step);
  void run();
  /// After a run: the largest error over the root mean square of the expected values. It is infinite if an
  /// element is not a number, or if memory past an output was written. Large outputs are sampled.
  double error() const;
  /// Of all inputs and outputs.
  int64_t bytes() const;

  /// Of the textbook algorithm. Zero for steps that are bound by memory.
  double flops = 0;
  double tolerance = 2e-6;

 private:
  struct Array {
    DType dtype;
    int64_t count;
    std::vector<std::byte> initial;
    Formula expected;
  };

  SlotId add(Array array);

  Backend& backend_;
  Plan plan_;
  std::unique_ptr<Executable> executable_;
  std::vector<Array> arrays_;
  std::vector<std::byte*> addresses_;
  std::vector<Argument> arguments_;
  std::minstd_rand random_;
  uint64_t serial_ = 0;
};

inline double sum_of(int64_t count, const auto& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

struct Case {
  std::string name;
  std::function<void(Trial&)> set_up;
};

/// `timed` has the shapes of real networks, and `awkward` the small ones that reach every edge of a kernel.
struct Cases {
  std::vector<Case> timed, awkward;
};

void add_matmul_cases(Cases& cases);
void add_conv_cases(Cases& cases);
void add_map_cases(Cases& cases);
void add_gibbs_cases(Cases& cases);
void add_other_cases(Cases& cases);

}  // namespace fl::bench
