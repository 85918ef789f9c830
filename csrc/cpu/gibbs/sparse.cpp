#include "cpu/gibbs/sparse.h"

#include <array>
#include <cstring>

#include "cpu/gibbs/subset_sums.h"
#include "cpu/matmul/nonzeros.h"
#include "cpu/matmul/panel.h"
#include "cpu/matmul/table_product.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// A dense product reuses each row that it loads, and is ahead once this share of the entries is listed.
constexpr double kDenseShare = 0.55;
/// Likewise for tables of sums. They are ahead sooner, but a few stray rows would not repay them.
constexpr double kTableShare = 0.4;

/// A tile is copied, to lie whole in L1, if each of its rows is used about this often.
constexpr int64_t kUsesToRepayACopy = 4;

constexpr auto kDepths = [] {
  std::array<int64_t, kSparseDepth> depths{};
  for (int64_t i = 0; i < kSparseDepth; ++i) depths[i] = i;
  return depths;
}();

template <class T, int Vectors>
FUSELET_INLINE void store_sums(Tile<T, 1, Vectors> sums, T* to, int last_lanes, bool adds) {
  constexpr int lanes = kLanes<T>;
  if (adds)
    sums.each([&](int, int j, Vec<T>& sum) FUSELET_INLINED {
      sum += j < Vectors - 1 || last_lanes == lanes ? load(to + j * lanes)
                                                    : load_first(to + j * lanes, last_lanes);
    });
  sums.each([&](int, int j, Vec<T> sum)
                FUSELET_INLINED { store_lanes(to + j * lanes, sum, j < Vectors - 1 ? lanes : last_lanes); });
}

}  // namespace

template <class T>
void RightFactor<T>::pack_panel(int64_t panel) const {
  const int64_t first = panel * kSparseColumns<T>;
  for (int64_t row = 0; row < rows; row += kSparseDepth)
    pack(data + row * row_step + first * column_step, row_step, column_step,
         std::min(kSparseDepth, rows - row), std::min(kSparseColumns<T>, columns - first),
         packed_row(panel, row), kSparseColumns<T>);
}

template <class T>
LeftFactor<T>::LeftFactor(Carver& carver, int64_t rows, int64_t depth, SparseUse use)
    : rows_(rows),
      depth_(depth),
      pitch_(pitch_of<T>(depth)),
      use_(use),
      values_(carver.take<T>(rows * pitch_)),
      lists_(carver.take<List>(rows * tiles())) {}

template <class T>
void LeftFactor<T>::set(int64_t row, const T* now, const T* before) const {
  if (use_ == SparseUse::Tiny) {
    list(0, row).form = Form::Dense;
    for (int64_t i = 0; i < depth_; i += kLanes<T>) store(values_ + row * pitch_ + i, opaque(load(now + i)));
    return;
  }
  using Mask = MaskOf<Vec<T>>;
  Mask entry_lanes{}, change_lanes{}, flaws{};
  const T* other = before ? before : now;
  for (int64_t i = 0; i < depth_; i += kLanes<T>) {
    const Vec<T> a = load(now + i), b = load(other + i);
    entry_lanes -= a != 0;
    change_lanes -= a != b;
    flaws |= (Mask)(a * a - a) | (Mask)(b * b - b);
  }
  const int64_t entries = sum_lanes(entry_lanes), changes = before ? sum_lanes(change_lanes) : entries;
  const bool binary = sum_lanes(flaws != 0) == 0;
  const int64_t listed = std::min(entries, changes);
  const Form form = binary && use_ == SparseUse::Tables && listed > kTableShare * depth_ ? Form::Quartets
                    : listed > kDenseShare * depth_                                      ? Form::Dense
                    : changes < entries                                                  ? Form::Changes
                                                                                         : Form::Entries;
  for (int64_t first = 0; first < depth_; first += kSparseDepth) {
    const int64_t size = std::min(kSparseDepth, depth_ - first);
    const T *a = now + first, *b = other + first;
    T* values = values_ + row * pitch_ + first;
    List& to = list(first / kSparseDepth, row);
    to.form = form, to.binary = binary;
    if (form == Form::Dense) {
      std::copy_n(a, size, values);
    } else if (form == Form::Quartets) {
      encode_quartets(a, size, to.positions);
    } else if (form == Form::Entries && binary) {
      to.count = to.rises =
          list_nonzeros<T>(size, [=](auto read) { return read(a) != 0; }, to.positions, nullptr);
    } else if (form == Form::Entries) {
      to.count = list_nonzeros<T>(size, [=](auto read) { return read(a); }, to.positions, values);
    } else if (binary) {
      to.rises = list_nonzeros<T>(size, [=](auto read) { return read(a) > read(b); }, to.positions, nullptr);
      to.count = to.rises +
                 list_nonzeros<T>(
                     size, [=](auto read) { return read(a) < read(b); }, to.positions + to.rises, nullptr);
    } else {
      to.count = list_nonzeros<T>(size, [=](auto read) { return read(a) - read(b); }, to.positions, values);
    }
  }
}

template <class T>
template <int Vectors>
[[gnu::noinline]] void LeftFactor<T>::add_listed(Range rows, int64_t tile, RightTile right, T* out,
                                                 int64_t out_step, int last_lanes, bool accumulate) const {
  constexpr int lanes = kLanes<T>;
  const List* lists = &list(tile, 0);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const List& from = lists[row];
    if (from.form > Form::Changes) continue;
    const bool adds = accumulate || from.form == Form::Changes;
    if (adds && from.count == 0) continue;
    Tile<T, 1, Vectors> sums{};
    const auto add = [&](int64_t first, int64_t end, const auto& value) FUSELET_INLINED {
      for (int64_t i = first; i < end; ++i) {
        const T* weights = opaque(right.data + from.positions[i] * right.step);
        if (right.next < right.next_end) {
          __builtin_prefetch(right.next, 0, 2);
          right.next += kCacheLine / sizeof(T);
        }
        sums.add([&](int) FUSELET_INLINED { return splat(value(i)); },
                 [&](int j) FUSELET_INLINED { return load(weights + j * lanes); });
      }
    };
    if (from.binary) {
      add(0, from.rises, [](int64_t) { return T{1}; });
      add(from.rises, from.count, [](int64_t) { return T{-1}; });
    } else {
      add(0, from.count,
          [values = values_ + row * pitch_ + tile * kSparseDepth](int64_t i) { return values[i]; });
    }
    store_sums(sums, out + row * out_step, last_lanes, adds);
  }
}

template <class T>
template <int Vectors>
[[gnu::noinline]] void LeftFactor<T>::add_quartets(std::span<const int64_t> rows, int64_t tile,
                                                   const T* right, int64_t right_step, T* out,
                                                   int64_t out_step, int last_lanes, bool accumulate) const {
  const int64_t depth = std::min(kSparseDepth, depth_ - tile * kSparseDepth);
  const List* lists = &list(tile, 0);
  constexpr int64_t kTableDepth = kTableQuartets * kQuartet;
  // Side by side, a table's codes leave it more of L1.
  uint64_t codes[kSparseDepth / kTableDepth][kSparseRows];
  for (size_t i = 0; i < rows.size(); ++i)
    unrolled<kSparseDepth / kTableDepth>([&](int t) {
      std::memcpy(&codes[t][i], lists[rows[i]].positions + t * kTableQuartets, kTableQuartets);
    });
  for (int64_t first = 0; first < depth; first += kTableDepth) {
    const SubsetSums<T, Vectors> table(right + first * right_step, right_step, depth - first);
    for (size_t i = 0; i < rows.size(); ++i)
      store_sums(table.product(codes[first / kTableDepth][i]), out + rows[i] * out_step, last_lanes,
                 accumulate || first > 0);
  }
}

template <class T>
void LeftFactor<T>::multiply(Range rows, Range tiles, const RightFactor<T>& right, int64_t panel, T* out,
                             int64_t out_step, bool accumulate) const {
  constexpr int64_t width = kSparseColumns<T>;
  const int64_t column = panel * width, columns = std::min(width, right.columns - column);
  const int vectors = ceil_div(columns, kLanes<T>);
  int64_t dense_from[kSparseRows], dense_to[kSparseRows], coded_rows[kSparseRows];
  int64_t dense = 0, coded = 0, listed = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const List& middle = list((tiles.begin + tiles.end) / 2, row);
    if (middle.form == Form::Dense)
      dense_from[dense] = row * pitch_, dense_to[dense++] = row * out_step;
    else if (middle.form == Form::Quartets)
      coded_rows[coded++] = row;
    else
      listed += middle.count;
  }
  const bool copies =
      right.column_step != 1 || dense + listed / std::min(depth_, kSparseDepth) >= kUsesToRepayACopy;
  const bool fetches = right.packed && right.packed_size() * sizeof(T) > kLevel2Bytes;

  alignas(kCacheLine) T copy[kSparseDepth * width];
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    if (tile % 256 == 255) check_interrupt();
    const int64_t first = tile * kSparseDepth, depth = std::min(kSparseDepth, depth_ - first);
    const T* from = right.packed ? right.packed_row(panel, first)
                                 : right.data + first * right.row_step + column * right.column_step;
    if (!right.packed && copies) {
      pack(from, right.row_step, right.column_step, depth, columns, copy, width);
      from = copy;
    }
    const int64_t step = right.packed || copies ? width : right.row_step;
    const bool adds = accumulate || tile > tiles.begin;
    const T* next = fetches ? from + depth * width : from;
    const T* next_end =
        fetches ? std::min<const T*>(next + kSparseDepth * width, right.packed + right.packed_size()) : from;
    if (dense + coded < rows.size())
      with_constant<kSparseVectors>(vectors, [&]<int Vectors>() {
        add_listed<Vectors>(rows, tile, {from, step, next, next_end}, out + column, out_step,
                            columns - (Vectors - 1) * kLanes<T>, adds);
      });
    for (int64_t j = 0; coded > 0 && j < columns; j += kTableVectors * kLanes<T>) {
      const int64_t some = std::min<int64_t>(kTableVectors * kLanes<T>, columns - j);
      with_constant<kTableVectors>(ceil_div(some, kLanes<T>), [&]<int Vectors>() {
        add_quartets<Vectors>({coded_rows, size_t(coded)}, tile, from + j, step, out + column + j, out_step,
                              some - (Vectors - 1) * kLanes<T>, adds);
      });
    }
    for (int64_t j = 0; dense > 0 && j < columns; j += kTileColumns<T>)
      FUSELET_ISA::multiply(TableProduct<T>{.a = values_ + first,
                                            .a_rows = dense_from,
                                            .a_depths = kDepths.data(),
                                            .b = from + j,
                                            .b_step = step,
                                            .c = out + column + j,
                                            .c_rows = dense_to,
                                            .rows = dense,
                                            .depth = depth,
                                            .columns = std::min<int64_t>(kTileColumns<T>, columns - j),
                                            .accumulate = adds});
  }
}

template struct RightFactor<float>;
template struct RightFactor<double>;
template class LeftFactor<float>;
template class LeftFactor<double>;

}  // namespace fl::cpu::FUSELET_ISA
