#include "cpu/gibbs/sparse.h"

#include <array>
#include <cstring>

#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// A dense product reuses each row that it loads, and is ahead once this share of the entries is listed.
constexpr double kDenseShare = 0.55;
/// A tile is copied, to lie whole in L1, if each of its rows is used about this often.
constexpr int64_t kUsesToRepayACopy = 4;

constexpr auto kDepths = [] {
  std::array<int64_t, kSparseDepth> depths{};
  for (int64_t i = 0; i < kSparseDepth; ++i) depths[i] = i;
  return depths;
}();

/// Appends the elements of `now - before` in [first, end) that are not zero, with their distances from
/// `first`, to a list of `count`. Returns its new length, past which it may spoil eight entries.
template <bool Changes, class T>
int32_t append(const T* now, const T* before, int64_t first, int64_t end, T* values, uint8_t* positions,
               int32_t count) {
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    // For each mask, the numbers of its set bits, a byte each.
    static constexpr auto kSetBits = [] {
      std::array<uint64_t, 256> table{};
      for (int mask = 0; mask < 256; ++mask)
        for (int bit = 7; bit >= 0; --bit)
          if (mask >> bit & 1) table[mask] = table[mask] << 8 | bit;
      return table;
    }();
    uint64_t offsets = 0;
    for (int64_t i = first; i < end; i += 8, offsets += 0x0808080808080808) {
      const __m256 x = Changes ? load<T, 8>(now + i) - load<T, 8>(before + i) : load<T, 8>(now + i);
      const int mask = _mm256_movemask_ps((__m256)(x != 0));
      const uint64_t places = kSetBits[mask] + offsets;
      const __m128i lanes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(&kSetBits[mask]));
      _mm256_storeu_ps(values + count, _mm256_permutevar8x32_ps(x, _mm256_cvtepu8_epi32(lanes)));
      std::memcpy(positions + count, &places, sizeof places);
      count += __builtin_popcount(mask);
    }
    return count;
  }
#endif
  for (int64_t i = first; i < end; ++i) {
    const T x = Changes ? now[i] - before[i] : now[i];
    values[count] = x;
    positions[count] = i - first;
    count += x != 0;
  }
  return count;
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
LeftFactor<T>::LeftFactor(Carver& carver, int64_t rows, int64_t depth)
    : depth_(depth),
      pitch_(pitch_of<T>(depth + 8)),
      head_pitch_(ceil_div(depth, kSparseDepth) + 2),
      values_(carver.take<T>(rows * pitch_)),
      positions_(carver.take<uint8_t>(rows * pitch_)),
      heads_(carver.take<int32_t>(rows * head_pitch_)) {}

template <class T>
void LeftFactor<T>::set(int64_t row, const T* now, const T* before) const {
  MaskOf<Vec<T>> entry_lanes{}, change_lanes{};
  const T* other = before ? before : now;
  for (int64_t i = 0; i < depth_; i += kLanes<T>) {
    entry_lanes -= load(now + i) != 0;
    change_lanes -= load(now + i) != load(other + i);
  }
  const int64_t entries = sum_lanes(entry_lanes), changes = before ? sum_lanes(change_lanes) : entries;
  const Form form = std::min(entries, changes) > kDenseShare * depth_ ? Dense
                    : changes < entries                               ? Changes
                                                                      : Entries;
  int32_t* start = head(row);
  T* values = values_ + row * pitch_;
  uint8_t* positions = positions_ + row * pitch_;
  *start++ = form;
  if (form == Dense) return void(std::memcpy(values, now, depth_ * sizeof(T)));
  *start = 0;
  for (int64_t first = 0; first < depth_; first += kSparseDepth, ++start) {
    const int64_t end = std::min(first + kSparseDepth, depth_);
    start[1] = form == Changes ? append<true>(now, before, first, end, values, positions, start[0])
                               : append<false>(now, before, first, end, values, positions, start[0]);
  }
}

template <class T>
template <int Vectors>
[[gnu::noinline]] void LeftFactor<T>::add_listed(Range rows, int64_t tile, const T* right, int64_t right_step,
                                                 T* out, int64_t out_step, int last_lanes,
                                                 bool accumulate) const {
  constexpr int lanes = kLanes<T>;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int32_t* starts = head(row);
    if (starts[0] == Dense) continue;
    const bool adds = accumulate || starts[0] == Changes;
    const T* values = values_ + row * pitch_;
    const uint8_t* positions = positions_ + row * pitch_;
    Tile<T, 1, Vectors> sums{};
    for (int64_t i = starts[tile + 1], end = starts[tile + 2]; i < end; ++i) {
      const T* from = opaque(right + positions[i] * right_step);
      sums.add([&](int) FUSELET_INLINED { return splat(values[i]); },
               [&](int j) FUSELET_INLINED { return load(from + j * lanes); });
    }
    T* to = out + row * out_step;
    if (adds)
      sums.each([&](int, int j, Vec<T>& sum) FUSELET_INLINED {
        sum += j < Vectors - 1 || last_lanes == lanes ? load(to + j * lanes)
                                                      : load_first(to + j * lanes, last_lanes);
      });
    sums.each([&](int, int j, Vec<T> sum) FUSELET_INLINED {
      store_lanes(to + j * lanes, sum, j < Vectors - 1 ? lanes : last_lanes);
    });
  }
}

template <class T>
void LeftFactor<T>::multiply(Range rows, const RightFactor<T>& right, int64_t panel, T* out, int64_t out_step,
                             bool accumulate) const {
  constexpr int64_t width = kSparseColumns<T>;
  const int64_t column = panel * width, columns = std::min(width, right.columns - column);
  const int vectors = ceil_div(columns, kLanes<T>);
  int64_t dense_from[kSparseRows], dense_to[kSparseRows], dense = 0, listed = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (head(row)[0] == Dense)
      dense_from[dense] = row * pitch_, dense_to[dense++] = row * out_step;
    else
      listed += head(row)[head_pitch_ - 1];
  }
  const bool copies = right.column_step != 1 || dense + listed / depth_ >= kUsesToRepayACopy;

  alignas(kCacheLine) T copy[kSparseDepth * width];
  for (int64_t first = 0, tile = 0; first < depth_; first += kSparseDepth, ++tile) {
    if (tile % 256 == 255) check_interrupt();
    const int64_t depth = std::min(kSparseDepth, depth_ - first);
    const T* from = right.packed ? right.packed_row(panel, first)
                                 : right.data + first * right.row_step + column * right.column_step;
    if (!right.packed && copies) {
      pack(from, right.row_step, right.column_step, depth, columns, copy, width);
      from = copy;
    }
    const int64_t step = right.packed || copies ? width : right.row_step;
    const bool adds = accumulate || tile > 0;
    if (dense < rows.size())
      with_constant<kSparseVectors>(vectors, [&]<int Vectors>() {
        add_listed<Vectors>(rows, tile, from, step, out + column, out_step,
                            columns - (Vectors - 1) * kLanes<T>, adds);
      });
    for (int64_t j = 0; dense > 0 && j < columns; j += kTileColumns<T>)
      FUSELET_ISA::multiply<T>({.a = values_ + first,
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
