// Reductions of a tile that is in the L1 cache. A few dozen values are combined in their own type, in vector
// lanes, and the result then joins a total in double precision. So the error does not grow with the count.
#include <algorithm>
#include <tuple>

#include "cpu/elements.h"
#include "cpu/map/routines/folds.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// The same value for every index.
auto each(auto value) {
  return [=](int64_t) { return value; };
}

struct Square {
  template <class V>
  FUSELET_INLINE static V apply(V x) {
    return x * x;
  }
};

/// Writes `result(i)` for each total.
template <class T, class Result>
void write_each(std::byte* out, int64_t step, int64_t count, const Result& result) {
  T* __restrict const first = reinterpret_cast<T*>(out);
  if (step == sizeof(T))
    for (int64_t i = 0; i < count; ++i) first[i] = result(i);
  else
    for (int64_t i = 0; i < count; ++i) first[i * (step / int64_t{sizeof(T)})] = result(i);
}

/// Sum, Mean, Product, Max and Min. The one field is the result so far.
template <class Op, class T, class Term = Identity>
struct Fold {
  static void clear(Totals totals, int64_t count) {
    std::fill_n(totals.field<Wide<T>>(0), count, Op::template kIdentity<T>);
  }

  template <class Part>
  static void absorb(Wide<T>* __restrict totals, const Part* parts, int64_t count) {
    for (int64_t i = 0; i < count; ++i) totals[i] = Op::apply(totals[i], Wide<T>(parts[i]));
  }

  /// Calls `done` with the results of each run of rows.
  template <class Done>
  FUSELET_INLINE static void fold_columns(const Values& values, const Done& done) {
    alignas(kVectorBytes) T parts[Reducer::kMaxColumns];
    const auto panel = [&]<int Vectors>(const Values& run, Range rows, int64_t column) {
      Vec<T> partial[Vectors];
      const auto term = [&](int64_t row, int k) {
        return Term::apply(load(row_of<T>(run, row) + column + k * kLanes<T>));
      };
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k)
        partial[k] = rows.begin == 0 ? term(0, k) : load(parts + column + k * kLanes<T>);
      rows.begin += rows.begin == 0;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
#pragma GCC unroll 4
        for (int k = 0; k < Vectors; ++k) partial[k] = Op::apply(partial[k], term(row, k));
      }
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k) store(parts + column + k * kLanes<T>, partial[k]);
    };
    for_each_panel<T>(values, panel, [&](const Values&) { done(parts); });
  }

  static void add_columns(Totals totals, const Values& values) {
    fold_columns(values, [&](const T* parts) { absorb(totals.field<Wide<T>>(0), parts, values.columns); });
  }

  static void write_columns(std::byte* out, const Values& values) {
    fold_columns(values, [&](const T* parts) {
      write_each<T>(out, sizeof(T), values.columns,
                    [=](int64_t i) { return Op::apply(Op::template kIdentity<T>, parts[i]); });
    });
  }

  static Wide<T> fold_row(Wide<T> total, const T* x, int64_t count) {
    for (int64_t i = 0; i < count; i += kChunk<T>)
      total = Op::apply(total, Wide<T>(fold_chunk<Op>(x + i, std::min(kChunk<T>, count - i),
                                                      [](Vec<T> v) { return Term::apply(v); })[0]));
    return total;
  }

  /// For rows that are short enough to be folded in their own type.
  static void write_rows(std::byte* out, const Values& values)
    requires std::is_same_v<T, float>
  {
    T* const results = reinterpret_cast<T*>(out);
    if (values.rows < kLanes<T>) {
      for (int64_t row = 0; row < values.rows; ++row)
        results[row] = fold_row(Op::template kIdentity<T>, row_of<T>(values, row), values.columns);
      return;
    }
    for_each_group<T>(values.rows, [&](int64_t first) {
      const Vec<T> folded = fold_rows<Op, T>(values, first, values.columns,
                                             [](Vec<T> v, int64_t, int64_t) { return Term::apply(v); });
      store(results + first, Op::apply(splat(Op::template kIdentity<T>), folded));
    });
  }

  static void add_rows(Totals totals, const Values& values) {
    Wide<T>* total = totals.field<Wide<T>>(0);
    if constexpr (std::is_same_v<T, float>) {
      if (folds_abreast<T>(values)) {
        T parts[Reducer::kMaxColumns];
        write_rows(reinterpret_cast<std::byte*>(parts), values);
        return absorb(total, parts, values.rows);
      }
    }
    for (int64_t row = 0; row < values.rows; ++row)
      total[row] = fold_row(total[row], row_of<T>(values, row), values.columns);
  }

  static void merge(Totals totals, Totals others, int64_t count) {
    absorb(totals.field<Wide<T>>(0), others.field<Wide<T>>(0), count);
  }

  static void write(std::byte* out, int64_t step, Totals totals, int64_t count, int64_t) {
    write_each<T>(out, step, count, [=](int64_t i) { return totals.field<Wide<T>>(0)[i]; });
  }
};

template <class T, class Term = Identity>
struct Mean : Fold<Add, T, Term> {
  static void write_columns(std::byte* out, const Values& values) {
    Mean::fold_columns(values, [&](const T* sums) {
      write_each<T>(out, sizeof(T), values.columns,
                    [sums, terms = T(values.rows)](int64_t i) { return sums[i] / terms; });
    });
  }

  static void write_rows(std::byte* out, const Values& values)
    requires std::is_same_v<T, float>
  {
    Fold<Add, T, Term>::write_rows(out, values);
    T* const means = reinterpret_cast<T*>(out);
    const T terms = values.columns;
    for (int64_t i = 0, rows = values.rows; i < rows; ++i) means[i] /= terms;
  }

  static void write(std::byte* out, int64_t step, Totals totals, int64_t count, int64_t terms) {
    write_each<T>(out, step, count, [=](int64_t i) { return totals.field<double>(0)[i] / terms; });
  }
};

/// Every piece and total is a count, a centre that lies among its values, and the sums of their distances and
/// squared distances from it. Squares of the values themselves would lose the spread when the mean dwarfs it.
template <class T>
struct Variance {
  enum Field { Count, Centre, Sum, Squares };

  static void clear(Totals totals, int64_t count) {
    for (int field = Count; field <= Squares; ++field) std::fill_n(totals.field<double>(field), count, 0);
  }

  /// Adds piece i, of `size(i)` values, to total i. A total is centred on the mean of its first piece.
  template <class Part, class Size>
  static void absorb(Totals totals, int64_t count, Size size, const Part* centre, const Part* sum,
                     const Part* squares) {
    const auto move_and_add = [=](double* __restrict counts, double* __restrict centres,
                                  double* __restrict sums, double* __restrict all_squares) {
      for (int64_t i = 0; i < count; ++i) {
        const double n = size(i), inverse = 1 / std::max(n, 1.0);
        const double mean = centre[i] + sum[i] * inverse, old_centre = centres[i];
        centres[i] = counts[i] == 0 ? mean : old_centre;
        const double shift = centre[i] - centres[i], moved = sum[i] + n * shift;
        counts[i] += n;
        sums[i] += moved;
        all_squares[i] += squares[i] + shift * (sum[i] + moved);
      }
    };
    move_and_add(totals.field<double>(Count), totals.field<double>(Centre), totals.field<double>(Sum),
                 totals.field<double>(Squares));
  }

  static void add_columns(Totals totals, const Values& values) {
    alignas(kVectorBytes) T sums[Reducer::kMaxColumns], squares[Reducer::kMaxColumns];
    const auto panel = [&]<int Vectors>(const Values& run, Range rows, int64_t column) {
      Vec<T> centre[Vectors], sum[Vectors], square[Vectors];
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k) {
        centre[k] = load(row_of<T>(run, 0) + column + k * kLanes<T>);
        sum[k] = rows.begin == 0 ? Vec<T>{} : load(sums + column + k * kLanes<T>);
        square[k] = rows.begin == 0 ? Vec<T>{} : load(squares + column + k * kLanes<T>);
      }
      for (int64_t row = rows.begin; row < rows.end; ++row) {
#pragma GCC unroll 4
        for (int k = 0; k < Vectors; ++k) {
          const Vec<T> distance = centre[k] - load(row_of<T>(run, row) + column + k * kLanes<T>);
          sum[k] -= distance;
          square[k] += distance * distance;
        }
      }
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k) {
        store(sums + column + k * kLanes<T>, sum[k]);
        store(squares + column + k * kLanes<T>, square[k]);
      }
    };
    for_each_panel<T>(values, panel, [&](const Values& run) {
      absorb<T>(totals, run.columns, each(run.rows), row_of<T>(run, 0), sums, squares);
    });
  }

  static void add_rows_abreast(Totals totals, const Values& values) {
    T centres[Reducer::kMaxColumns], sums[Reducer::kMaxColumns], squares[Reducer::kMaxColumns];
    const int64_t n = values.columns, sample = sample_of<T>(n);
    const auto distance = [&](Vec<T> v, int64_t row, int64_t) { return v - centres[row]; };
    // The hardware cannot foresee a walk that visits each row several times.
    const auto square = [&](Vec<T> v, int64_t row, int64_t column) {
      __builtin_prefetch(row_of<T>(values, values.rows + row) + column);
      return Square::apply(v - centres[row]);
    };
    for_each_group<T>(values.rows, [&](int64_t first) {
      Vec<T> start;
      for (int i = 0; i < kLanes<T>; ++i) start[i] = *row_of<T>(values, first + i);
      store(centres + first, start);
      store(centres + first, start + fold_rows<Add, T>(values, first, sample, distance) * (T(1) / sample));
    });
    for_each_group<T>(values.rows, [&](int64_t first) {
      store(sums + first, fold_rows<Add, T>(values, first, n, distance));
      store(squares + first, fold_rows<Add, T>(values, first, n, square));
    });
    absorb<T>(totals, values.rows, each(n), centres, sums, squares);
  }

  static void add_rows(Totals totals, const Values& values) {
    // Longer rows repay the folds of their lanes, and are best read in order.
    if constexpr (std::is_same_v<T, float>)
      if (folds_abreast<T>(values) && values.columns <= 10 * kLanes<T>)
        return add_rows_abreast(totals, values);
    constexpr int64_t kRows = 64;
    T centres[kRows], sums[kRows], squares[kRows];
    for (int64_t first = 0; first < values.rows; first += kRows) {
      const int64_t rows = std::min(kRows, values.rows - first);
      for (int64_t i = 0; i < values.columns; i += kChunk<T>) {
        const int64_t n = std::min(kChunk<T>, values.columns - i);
        for (int64_t row = 0; row < rows; ++row) {
          const T* x = row_of<T>(values, first + row) + i;
          centres[row] = centre_of(x, n);
          std::tie(sums[row], squares[row]) = sums_about(centres[row], x, n);
        }
        absorb<T>(totals.from(first), rows, each(n), centres, sums, squares);
      }
    }
  }

  static void merge(Totals totals, Totals others, int64_t count) {
    const auto size = [sizes = others.field<double>(Count)](int64_t i) { return sizes[i]; };
    absorb(totals, count, size, others.field<double>(Centre), others.field<double>(Sum),
           others.field<double>(Squares));
  }

  static void write(std::byte* out, int64_t step, Totals totals, int64_t count, int64_t terms) {
    write_each<T>(out, step, count, [=](int64_t i) {
      const double offset = totals.field<double>(Sum)[i] / terms;
      return formulas::relu(totals.field<double>(Squares)[i] / terms - offset * offset);
    });
  }
};

/// A mean that is read off the totals of a variance of the same values, which lie just before its own. Those
/// are useless once they have met an infinity or NaN, so from then on it adds up the values itself.
struct MeanAfterVariance : Fold<Add, float> {
  static Totals variance_before(Totals totals) { return totals.from(-Totals::kFields * totals.capacity); }

  static bool is_spoilt(Totals totals, int64_t count) {
    const double* sums = variance_before(totals).field<double>(Variance<float>::Sum);
    int64_t spoilt = 0;
    for (int64_t i = 0; i < count; ++i) spoilt |= sums[i] - sums[i] != 0;
    return spoilt;
  }

  static void add_columns(Totals totals, const Values& values) {
    if (is_spoilt(totals, values.columns)) Fold::add_columns(totals, values);
  }

  static void add_rows(Totals totals, const Values& values) {
    if (is_spoilt(totals, values.rows)) Fold::add_rows(totals, values);
  }

  static void write(std::byte* out, int64_t step, Totals totals, int64_t count, int64_t terms) {
    const Totals variance = variance_before(totals);
    const double *centres = variance.field<double>(Variance<float>::Centre),
                 *sums = variance.field<double>(Variance<float>::Sum);
    write_each<float>(out, step, count, [=](int64_t i) {
      const double own = totals.field<double>(0)[i], centre = centres[i], sum = sums[i];
      const bool sound = sum - sum == 0;
      return (sound ? centre : 0) + (sound ? sum : own) / terms;
    });
  }
};

/// ArgMax and ArgMin. The fields are the best value and its position. Values arrive in order.
template <class Op, class T>
struct Winner {
  static void clear(Totals totals, int64_t count) {
    Fold<Op, T>::clear(totals, count);
    std::fill_n(totals.field<int64_t>(1), count, 0);
  }

  /// The first NaN is never beaten.
  template <class Value>
  FUSELET_INLINE static auto beats(Value a, Value b) {
    return (Op::falls_short(a, b) == 0) & (b == b);
  }

  /// Total i meets `values[i]`, which lies at `position(i)`.
  template <class Value, class Position>
  static void challenge(Totals totals, const Value* values, int64_t count, Position position) {
    const auto update = [=](Wide<T>* __restrict best, int64_t* __restrict winners) {
      for (int64_t i = 0; i < count; ++i) {
        const Wide<T> value = values[i], old_best = best[i];
        const int64_t challenger = position(i), old_winner = winners[i];
        const bool wins = beats(value, old_best);
        best[i] = wins ? value : old_best;
        winners[i] = wins ? challenger : old_winner;
      }
    };
    update(totals.field<Wide<T>>(0), totals.field<int64_t>(1));
  }

  static void add_columns(Totals totals, const Values& values) {
    alignas(kVectorBytes) T bests[Reducer::kMaxColumns], places[Reducer::kMaxColumns];
    const auto panel = [&]<int Vectors>(const Values& run, Range rows, int64_t column) {
      Vec<T> best[Vectors], place[Vectors];
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k) {
        best[k] = load((rows.begin == 0 ? row_of<T>(run, 0) : bests) + column + k * kLanes<T>);
        place[k] = rows.begin == 0 ? Vec<T>{} : load(places + column + k * kLanes<T>);
      }
      Vec<T> here = splat(T(rows.begin));
      for (int64_t row = rows.begin; row < rows.end; ++row, here += 1) {
#pragma GCC unroll 4
        for (int k = 0; k < Vectors; ++k) {
          const Vec<T> value = load(row_of<T>(run, row) + column + k * kLanes<T>);
          place[k] = beats(value, best[k]) ? here : place[k];
          best[k] = Op::apply(best[k], value);
        }
      }
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k) {
        store(bests + column + k * kLanes<T>, best[k]);
        store(places + column + k * kLanes<T>, place[k]);
      }
    };
    int64_t first = values.position;
    for_each_panel<T>(values, panel, [&](const Values& run) {
      challenge(totals, bests, run.columns, [&, first](int64_t i) { return first + int(places[i]); });
      first += run.rows;
    });
  }

  static void add_rows_abreast(Totals totals, const Values& values) {
    T best[Reducer::kMaxColumns], places[Reducer::kMaxColumns];
    const auto itself = [](Vec<T> v, int64_t, int64_t) { return v; };
    const auto place = [&](Vec<T> v, int64_t row, int64_t column) {
      return (v == best[row]) | (v != v) ? lane_indices<T>() + T(column) : splat(T(values.columns));
    };
    for_each_group<T>(values.rows, [&](int64_t first) {
      store(best + first, fold_rows<Op, T>(values, first, values.columns, itself));
      store(places + first, fold_rows<Smaller, T>(values, first, values.columns, place));
    });
    challenge(totals, best, values.rows, [&](int64_t i) { return values.position + int(places[i]); });
  }

  static void add_rows(Totals totals, const Values& values) {
    if constexpr (std::is_same_v<T, float>)
      if (folds_abreast<T>(values)) return add_rows_abreast(totals, values);
    for (int64_t row = 0; row < values.rows; ++row) {
      const T* x = row_of<T>(values, row);
      const T best = Fold<Op, T>::fold_row(x[0], x, values.columns);
      if (!beats(Wide<T>(best), totals.field<Wide<T>>(0)[row])) continue;
      int64_t i = 0;
      while (beats(best, x[i])) ++i;
      challenge(totals.from(row), &best, 1, each(values.position + i));
    }
  }

  static void merge(Totals totals, Totals others, int64_t count) {
    challenge(totals, others.field<Wide<T>>(0), count,
              [winners = others.field<int64_t>(1)](int64_t i) { return winners[i]; });
  }

  static void write(std::byte* out, int64_t step, Totals totals, int64_t count, int64_t terms) {
    Fold<Add, int64_t>::write(out, step, totals.from(totals.capacity), count, terms);
  }
};

template <class R>
Reducer table_of() {
  Reducer table{R::clear, R::add_columns, R::add_rows, R::merge, R::write};
  if constexpr (requires { R::write_columns; }) table.write_columns = R::write_columns;
  if constexpr (requires(Values values) { R::write_rows(nullptr, values); }) table.write_rows = R::write_rows;
  return table;
}

template <class T>
Reducer reducer_on(Reduction reduction) {
  if (reduction == Reduction::Max) return table_of<Fold<Larger, T>>();
  if (reduction == Reduction::Min) return table_of<Fold<Smaller, T>>();
  if (reduction == Reduction::ArgMax) return table_of<Winner<Larger, T>>();
  if (reduction == Reduction::ArgMin) return table_of<Winner<Smaller, T>>();
  if constexpr (std::is_floating_point_v<T>) {
    if (reduction == Reduction::Mean) return table_of<Mean<T>>();
    if (reduction == Reduction::Variance) return table_of<Variance<T>>();
  }
  using Number = std::conditional_t<std::is_floating_point_v<T>, T, int64_t>;
  return reduction == Reduction::Sum ? table_of<Fold<Add, Number>>() : table_of<Fold<Multiply, Number>>();
}

}  // namespace

Reducer reducer(Reduction reduction, DType dtype, bool squares) {
  if (squares)
    return reduction == Reduction::Sum ? table_of<Fold<Add, float, Square>>()
                                       : table_of<Mean<float, Square>>();
  return with_element_type(dtype, [&]<class T>() { return reducer_on<T>(reduction); });
}

Reducer mean_after_variance() {
  using R = MeanAfterVariance;
  return {R::clear, R::add_columns, R::add_rows, R::merge, R::write};
}

}  // namespace fl::cpu::FUSELET_ISA
