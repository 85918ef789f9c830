#include "cpu/gibbs/unit_rows.h"

#include <cmath>

#include "cpu/vector_random.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using formulas::Noise;

/// What the formulas run on: vectors of floats, but single doubles.
template <class T>
struct Batch {
  using Type = T;
  static constexpr int kSize = 1;
  FUSELET_INLINE static T read(const T* from) { return *from; }
  FUSELET_INLINE static void write(T* to, T value) { *to = value; }
  FUSELET_INLINE static unsigned numbers(unsigned first) { return first; }
  FUSELET_INLINE static bool among_first(int64_t) { return true; }
  FUSELET_INLINE static double sum(T value) { return value; }
};

template <>
struct Batch<float> {
  using Type = Floats;
  static constexpr int kSize = kLanes<float>;
  FUSELET_INLINE static Floats read(const float* from) { return load(from); }
  FUSELET_INLINE static void write(float* to, Floats value) { store(to, value); }
  FUSELET_INLINE static auto numbers(unsigned first) { return lane_indices<uint32_t>() + first; }
  FUSELET_INLINE static Ints among_first(int count) { return lane_indices<int32_t>() < count; }
  FUSELET_INLINE static double sum(Floats value) { return sum_lanes(value); }
};

template <class T, class Kind>
struct Elementwise {
  using B = Batch<T>;
  using V = typename B::Type;
  using Row = typename UnitRows<T>::Row;

  // The noise has a loop of its own, since the processor overlaps more turns of two short loops.
  static void draw(const Row& row, Noise noise, unsigned first_unit) {
    const auto [size, categories, fields, out] = row;
    auto units = B::numbers(first_unit);
    for (int64_t i = 0; i < size; i += B::kSize, units += B::kSize) B::write(out + i, noise.uniform(units));
    for (int64_t i = 0; i < size; i += B::kSize)
      B::write(out + i, Kind::draw(B::read(fields + i), B::read(out + i)));
  }

  static void mean(const Row& row) {
    const auto [size, categories, fields, out] = row;
    for (int64_t i = 0; i < size; i += B::kSize) B::write(out + i, Kind::mean(B::read(fields + i)));
  }

  static double log_partition(const Row& row, const T* other) {
    // So many factors of at least 1 / |field| multiply without underflow.
    constexpr int64_t kRun = (Kind::kQuadratic ? 2 : 32) * B::kSize;
    const V one = 1 - V{};
    double total = 0;
    for (int64_t first = 0; first < row.size; first += kRun) {
      V exponent{}, above = one, below = one;
      for (int64_t i = first; i < std::min(first + kRun, row.size); i += B::kSize) {
        const auto inside = B::among_first(row.size - i);
        const formulas::Partition<V> top = Kind::partition(B::read(row.fields + i));
        const auto bottom = other ? Kind::partition(B::read(other + i)) : formulas::Partition<V>{V{}, one};
        exponent += inside ? top.exponent - bottom.exponent : V{};
        above *= inside ? top.factor : one;
        below *= inside ? bottom.factor : one;
      }
      total += B::sum(exponent + formulas::Math<V>::log(above / below));
    }
    return total;
  }
};

template <class T, class Kind>
struct Sites {
  using Row = typename UnitRows<T>::Row;

  /// Fills `out` with the weights of the units. Returns the sum of the logarithms of what each site's were
  /// divided by.
  static double weigh(const Row& row, const T* fields) {
    std::copy_n(fields, row.size, row.out);
    double levels = 0;
    for (int64_t i = 0; i < row.size; i += row.categories) levels += Kind::level(row.out + i, row.categories);
    for (int64_t i = 0; i < row.size; i += kLanes<T>)
      store(row.out + i, Exponentials<T>::exp(load(row.out + i)));
    return levels;
  }

  static void draw(const Row& row, Noise noise, unsigned first_unit) {
    weigh(row, row.fields);
    for (int64_t i = 0; i < row.size; i += row.categories) {
      const int chosen =
          Kind::choose(row.out + i, row.categories, T(noise.uniform(unsigned(first_unit + i))));
      for (int k = 0; k < row.categories; ++k) row.out[i + k] = k == chosen;
    }
  }

  static void mean(const Row& row) {
    weigh(row, row.fields);
    for (int64_t i = 0; i < row.size; i += row.categories) {
      const T total = Kind::total(row.out + i, row.categories);
      for (int k = 0; k < row.categories; ++k) row.out[i + k] /= total;
    }
  }

  static double log_partition(const Row& row, const T* other) {
    const auto under = [&](const T* fields) {
      double sum = weigh(row, fields), product = 1;
      for (int64_t i = 0; i < row.size; i += row.categories) {
        product *= Kind::total(row.out + i, row.categories);
        if (product > 1e250) sum += std::log(std::exchange(product, 1));
      }
      return sum + std::log(product);
    };
    return under(row.fields) - (other ? under(other) : 0);
  }
};

}  // namespace

template <class T>
UnitRows<T> rows_of(UnitKind unit) {
  return with_unit(unit, []<class Kind>() {
    using Rows = std::conditional_t<formulas::kHasSites<Kind>, Sites<T, Kind>, Elementwise<T, Kind>>;
    return UnitRows<T>{Rows::draw, Rows::mean, Rows::log_partition, Kind::kQuadratic};
  });
}

template UnitRows<float> rows_of(UnitKind);
template UnitRows<double> rows_of(UnitKind);

}  // namespace fl::cpu::FUSELET_ISA
