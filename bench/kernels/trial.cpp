#include "trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

namespace fl::bench {
namespace {

/// Fills outputs and the slack after every array. It reads as NaN, so it shows wherever it leaks.
constexpr std::byte kPoison{0xFF};
constexpr double kReferenceFlops = 1e6;

template <class F>
auto with_type(DType dtype, const F& function) {
  switch (dtype) {
    case DType::Float32: return function(float{});
    case DType::Float64: return function(double{});
    case DType::Int64: return function(int64_t{});
    case DType::Int32: return function(int32_t{});
    default: return function(uint8_t{});
  }
}

double element(DType dtype, const std::vector<std::byte>& data, int64_t index) {
  return with_type(
      dtype, [&]<class T>(T) { return static_cast<double>(reinterpret_cast<const T*>(data.data())[index]); });
}

std::vector<std::byte> fill(DType dtype, int64_t count, const Trial::Formula& formula) {
  std::vector data(count * size_of(dtype) + kBufferSlack, kPoison);
  with_type(dtype, [&]<class T>(T) {
    for (int64_t i = 0; formula && i < count; ++i) reinterpret_cast<T*>(data.data())[i] = formula(i);
  });
  return data;
}

}  // namespace

Trial::~Trial() {
  executable_.reset();
  for (size_t i = 0; i < addresses_.size(); ++i) backend_.release(addresses_[i], arrays_[i].initial.size());
}

SlotId Trial::add(Array array) {
  std::byte* address = backend_.allocate(array.initial.size());
  if (!address) throw std::bad_alloc();
  backend_.upload(address, array.initial.data(), array.initial.size());
  addresses_.push_back(address);
  plan_.slots.push_back(
      {array.expected ? Slot::Kind::Output : Slot::Kind::Input, array.count * size_of(array.dtype)});
  arrays_.push_back(std::move(array));
  return arrays_.size() - 1;
}

SlotId Trial::input(DType dtype, int64_t count, const Formula& formula) {
  const auto uniform = [&](int64_t) { return random_() * (2.0 / random_.max()) - 1; };
  return add({dtype, count, fill(dtype, count, formula ? formula : uniform)});
}

SlotId Trial::sparse_input(DType dtype, int64_t count, double density) {
  const auto uniform = [&] { return random_() * 1.0 / random_.max(); };
  return input(dtype, count, [&](int64_t) { return uniform() < density ? 2 * uniform() - 1 : 0; });
}

SlotId Trial::output(DType dtype, int64_t count, Formula expected, const Formula& initial) {
  return add({dtype, count, fill(dtype, count, initial), std::move(expected)});
}

ArgumentId Trial::argument(Argument value) {
  arguments_.push_back(value);
  return plan_.argument_count++;
}

double Trial::at(SlotId slot, int64_t index) const {
  return element(arrays_[slot].dtype, arrays_[slot].initial, index);
}

void Trial::compile(Step step) {
  plan_.steps.push_back(std::move(step));
  plan_.first_commit = plan_.steps.size();
  executable_ = backend_.compile(plan_);
}

void Trial::run() {
  executable_->run({addresses_, arguments_, nullptr, ++serial_, [] {}});
  backend_.synchronize();
}

double Trial::error() const {
  double worst = 0;
  for (size_t slot = 0; slot < arrays_.size(); ++slot) {
    const auto& [dtype, count, initial, expected] = arrays_[slot];
    if (!expected) continue;
    std::vector<std::byte> result(initial.size());
    backend_.download(result.data(), addresses_[slot], result.size());
    if (std::count(result.end() - kBufferSlack, result.end(), kPoison) != kBufferSlack) return INFINITY;
    for (int64_t i = 0; i < count; ++i)
      if (std::isnan(element(dtype, result, i))) return INFINITY;

    const int64_t samples =
        std::min<double>(count, std::max(count * kReferenceFlops / std::max(flops, 100.0 * count), 4.0));
    std::minstd_rand pick;
    double largest = 0, squares = 0;
    for (int64_t sample = 0; sample < samples; ++sample) {
      const int64_t i = samples == count ? sample : pick() % count;
      const double value = expected(i);
      largest = std::max(largest, std::abs(element(dtype, result, i) - value));
      squares += value * value;
    }
    // Inputs are of order one, so a smaller result has lost digits to cancellation, not to the kernel.
    worst = std::max(worst, largest / std::max(std::sqrt(squares / samples), 1.0));
  }
  return worst;
}

int64_t Trial::bytes() const {
  int64_t total = 0;
  for (const Slot& slot : plan_.slots) total += slot.bytes;
  return total;
}

}  // namespace fl::bench
