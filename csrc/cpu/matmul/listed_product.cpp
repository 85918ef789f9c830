#include "cpu/matmul/listed_product.h"

#include <numeric>

#include "cpu/matmul/nonzeros.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int kFloatLanes = kLanes<float>;
/// Each needs a general register for its address.
constexpr int kMostVectors = 10;

int64_t most_entries(int64_t rows, int64_t depth) { return rows * depth + kListSlack; }

template <int Vectors>
[[gnu::noinline]] void multiply(const ListedProduct& p, const VectorPlace* places) {
  const float* b[Vectors];
  Vec<int32_t> masks[Vectors];
  unrolled<Vectors>([&](int j) FUSELET_INLINED {
    b[j] = p.b + places[j].b;
    masks[j] = lane_indices<int32_t>() < static_cast<int32_t>(places[j].lanes);
  });
  const float* value = p.a.values;
  const uint8_t* position = p.a.positions;
  for (int64_t row = 0; row < p.a.rows; ++row) {
    const float* const end = value + p.a.counts[row];
    if (value == end) continue;
    Tile<float, 1, Vectors> sums{};
    for (const int64_t* const depths = p.b_depths; value != end; ++value) {
      const int64_t depth = depths[*position++];
      sums.add([&](int) FUSELET_INLINED { return splat(*value); },
               [&](int j) FUSELET_INLINED { return load(b[j] + depth); });
    }
    float* const c = p.c + p.c_rows[row];
    sums.each([&](int, int j, Vec<float> sum) FUSELET_INLINED {
      float* const to = c + places[j].c;
      store(to, load(to) + (Vec<float>)((Vec<int32_t>)sum & masks[j]));
    });
  }
}

}  // namespace

int64_t EntryLists::size(int64_t rows, int64_t depth) {
  const int64_t entries = most_entries(rows, depth);
  return round_up(kFloatLanes * kMostDepth + rows + entries + ceil_div(entries, sizeof(float)), kCacheLine);
}

double EntryLists::cycles_to_list(int64_t rows, int64_t depth, bool transposed) {
  return rows * (12 + kListingCycles * depth) + transposed * 0.5 * round_up(rows, kFloatLanes) * depth;
}

EntryLists::EntryLists(int64_t rows, int64_t depth, float* scratch)
    : rows(rows),
      counts(reinterpret_cast<int32_t*>(scratch + kFloatLanes * kMostDepth)),
      values(reinterpret_cast<float*>(counts + rows)),
      positions(reinterpret_cast<uint8_t*>(values + most_entries(rows, depth))) {}

EntryLists::EntryLists(const float* matrix, const int64_t* starts, int64_t rows, int64_t depth,
                       float* scratch)
    : EntryLists(rows, depth, scratch) {
  for (int64_t row = 0, listed = 0; row < rows; listed += counts[row++]) {
    const float* entries = matrix + starts[row];
    if (depth % kFloatLanes != 0) {
      pack(entries, 0, 1, 1, depth, scratch, 0);
      entries = scratch;
    }
    counts[row] = list_nonzeros<float>(
        depth, [=](auto read) { return read(entries); }, positions + listed, values + listed);
  }
}

EntryLists::EntryLists(const Factor<float>& matrix, int64_t rows, int64_t depth, bool skips_zeros,
                       float* scratch)
    : EntryLists(rows, depth, scratch) {
  int64_t listed = 0;
  for_each_padded_row(matrix, rows, depth, scratch, [&](int64_t row, const float* entries) {
    if (skips_zeros) {
      counts[row] = list_nonzeros<float>(
          depth, [=](auto read) { return read(entries); }, positions + listed, values + listed);
    } else {
      counts[row] = depth;
      std::copy_n(entries, depth, values + listed);
      std::iota(positions + listed, positions + listed + depth, 0);
    }
    listed += counts[row];
  });
}

double ListedProduct::cycles(double entries, int64_t rows, int64_t vectors) {
  const int64_t passes = ceil_div(vectors, kMostVectors);
  return entries * std::max(4.0 * passes, kListedCycles * (vectors + 2 * passes)) +
         rows * (15 * passes + 2.5 * vectors);
}

void ListedProduct::run() const {
  const int64_t count = std::ssize(vectors), each = even_block(count, kMostVectors);
  for (int64_t first = 0; first < count; first += each)
    with_constant<kMostVectors>(std::min(each, count - first),
                                [&]<int Vectors>() { multiply<Vectors>(*this, &vectors[first]); });
}

}  // namespace fl::cpu::FUSELET_ISA
