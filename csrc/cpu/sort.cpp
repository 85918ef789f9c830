// Sorting and searching. An element is sorted as one integer, with its key above its position. Long rows take
// a radix sort. Where only the first are wanted, a histogram rules out most others beforehand, or for a very
// few, they are inserted into a list as they come.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>

#include "cpu/elements.h"
#include "cpu/steps/routines.h"
#include "cpu/threads.h"
#include "formulas/ordering.h"
#include "graph/routines/ordering.h"

namespace fl::cpu {
namespace {

constexpr int64_t kTaskCycles = 30000, kElementsBetweenInterruptChecks = 1 << 20;

/// Calls `body(i)` for each i below `count`.
template <class F>
void interruptibly(int64_t count, const F& body) {
  for (int64_t first = 0; first < count; first += kElementsBetweenInterruptChecks) {
    if (first > 0) check_interrupt();
    for (int64_t i = first, end = std::min(count, first + kElementsBetweenInterruptChecks); i < end; ++i)
      body(i);
  }
}

/// `Item` has twice the bits of the wider of a key and a position.
template <class T, class Item>
class Sort final : public Kernel {
 public:
  Sort(const RoutineStep& step, int threads) : step_(step), sort_(step.attributes_as<SortAttributes>()) {
    inserts_ = sort_.count <= kMaxInserted && sort_.length >= 16 * sort_.count;
    scratch_ = (inserts_ ? sort_.count : 2 * sort_.length) + kThreadGapBytes / sizeof(Item);
    const int64_t cycles = sort_.rows * (2 * sort_.length + 30 * sort_.count);
    threads_ = std::min<int64_t>(useful_threads(threads, cycles), sort_.rows);
    tasks_ = std::clamp<int64_t>(cycles / kTaskCycles, threads_, sort_.rows);
  }

  int64_t workspace_bytes() const override { return threads_ * scratch_ * sizeof(Item); }

  void run(const Frame& frame) const override {
    parallel_for(threads_, tasks_, [&](int64_t task, int part) {
      const Range rows = share(sort_.rows, tasks_, task);
      for (int64_t row = rows.begin; row < rows.end; ++row)
        sort_row(frame, row, reinterpret_cast<Item*>(frame.workspace) + part * scratch_);
    });
  }

 private:
  using Key = formulas::SortKey<T>;
  static constexpr int kHalf = 4 * sizeof(Item);
  /// Up to these lengths, placing each element by itself beats passes over all of them.
  static constexpr int64_t kMaxRanked = 96, kMaxInserted = 24;

  Key key_at(const T* x, int64_t i) const { return formulas::sort_key(x[i], sort_.descending); }
  Item item_at(const T* x, int64_t i) const { return Item{key_at(x, i)} << kHalf | i; }

  static int64_t position_of(Item item) { return item << kHalf >> kHalf; }

  void sort_row(const Frame& frame, int64_t row, Item* items) const {
    const T* x = frame.at<T>(step_.inputs[0]) + row * sort_.length;
    if (inserts_)
      insert_least(x, items);
    else
      items = sorted(items, gather_candidates(x, items));
    int64_t* positions = frame.at<int64_t>(step_.results[0]) + row * sort_.count;
    T* values = frame.at<T>(step_.results[1]);
    interruptibly(sort_.count, [&](int64_t i) {
      positions[i] = position_of(items[i]);
      if (values) values[row * sort_.count + i] = x[positions[i]];
    });
  }

  void insert_least(const T* x, Item* items) const {
    const auto insert = [&](int64_t at, Item item) {
      for (; at > 0 && items[at - 1] > item; --at) items[at] = items[at - 1];
      items[at] = item;
    };
    constexpr int64_t kRun = 16;
    const int64_t last = sort_.count - 1;
    for (int64_t i = 0; i <= last; ++i) insert(i, item_at(x, i));
    interruptibly(ceil_div(sort_.length - sort_.count, kRun), [&](int64_t run) {
      const int64_t first = sort_.count + run * kRun, count = std::min(kRun, sort_.length - first);
      const T limit = x[position_of(items[last])];
      // Plain comparisons vectorize, and rule out most runs. They pass over no NaN and no tie.
      int passed = 0;
      if (count == kRun)
        for (int64_t i = 0; i < kRun; ++i)
          passed += sort_.descending ? x[first + i] < limit : x[first + i] > limit;
      for (int64_t i = 0; passed < kRun && i < count; ++i)
        if (const Item item = item_at(x, first + i); item < items[last]) insert(last, item);
    });
  }

  /// Writes items that include the wanted ones, in order of position, and gives their count. Keys count from
  /// the least, which spares small integers most passes.
  int64_t gather_candidates(const T* x, Item* items) const {
    Key least = ~Key{0}, greatest = 0;
    interruptibly(sort_.length, [&](int64_t i) {
      const Key key = key_at(x, i);
      least = std::min(least, key), greatest = std::max(greatest, key);
      items[i] = Item{key} << kHalf | i;
    });
    interruptibly(sort_.length, [&](int64_t i) { items[i] -= Item{least} << kHalf; });
    if (sort_.length <= kMaxRanked || 3 * sort_.count > 2 * sort_.length) return sort_.length;

    constexpr int kBits = 10;
    const int shift = kHalf + std::max<int>(std::bit_width(Key(greatest - least)) - kBits, 0);
    std::array<int64_t, 1 << kBits> counts{};
    interruptibly(sort_.length, [&](int64_t i) { ++counts[items[i] >> shift]; });
    Item bins = 0;
    for (int64_t found = 0; found < sort_.count;) found += counts[bins++];
    int64_t kept = 0;
    interruptibly(sort_.length, [&](int64_t i) {
      items[kept] = items[i];
      kept += items[i] >> shift < bins;
    });
    return kept;
  }

  /// The items are in order of position, with room for as many again behind them.
  static Item* sorted(Item* items, int64_t count) {
    if (count > kMaxRanked) return radix_sorted(items, count);
    std::array<std::make_signed_t<Key>, kMaxRanked> keys;
    for (int i = 0; i < count; ++i) keys[i] = Key(items[i] >> kHalf) ^ ~(~Key{0} >> 1);
    for (int i = 0; i < count; ++i) {
      int rank = 0;
      for (int j = 0; j < i; ++j) rank += keys[j] <= keys[i];
      for (int j = i + 1; j < count; ++j) rank += keys[j] < keys[i];
      items[count + rank] = items[i];
    }
    return items + count;
  }

  static Item* radix_sorted(Item* items, int64_t count) {
    Item *spare = items + count, differing = 0;
    interruptibly(count, [&](int64_t i) { differing |= items[i] ^ items[0]; });
    for (int byte = kHalf / 8; byte < int{sizeof(Item)}; ++byte) {
      if (uint8_t(differing >> 8 * byte) == 0) continue;
      static_assert(std::endian::native == std::endian::little);
      const uint8_t* digits = reinterpret_cast<const uint8_t*>(items) + byte;
      std::array<int64_t, 256> next{};
      interruptibly(count, [&](int64_t i) { ++next[digits[i * sizeof(Item)]]; });
      std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
      interruptibly(count, [&](int64_t i) { spare[next[digits[i * sizeof(Item)]]++] = items[i]; });
      std::swap(items, spare);
    }
    return items;
  }

  const RoutineStep& step_;
  const SortAttributes sort_;
  bool inserts_;
  int threads_;
  int64_t scratch_, tasks_;
};

template <class T>
class Search final : public Kernel {
 public:
  Search(const RoutineStep& step, int threads)
      : step_(step), search_(step.attributes_as<SearchAttributes>()) {
    const int64_t cycles = search_.rows * search_.count * 10 * std::bit_width<uint64_t>(search_.length);
    threads_ = useful_threads(threads, cycles);
    tasks_ = std::max<int64_t>(threads_, cycles / kTaskCycles);
  }

  void run(const Frame& frame) const override {
    const T *sorted = frame.at<T>(step_.inputs[0]), *values = frame.at<T>(step_.inputs[1]);
    parallel_for(threads_, tasks_, [&](int64_t task, int) {
      const Range range = share(search_.rows * search_.count, tasks_, task);
      for (int64_t i = range.begin; i < range.end; ++i)
        frame.at<int64_t>(step_.results[0])[i] = formulas::insertion_point(
            sorted + i / search_.count * search_.length, search_.length, values[i], search_.right);
    });
  }

 private:
  const RoutineStep& step_;
  const SearchAttributes search_;
  int threads_;
  int64_t tasks_;
};

template <class F>
std::unique_ptr<Kernel> with_ordered_type(DType dtype, const F& make) {
  return with_element_type(dtype, [&]<class T>() -> std::unique_ptr<Kernel> {
    if constexpr (sizeof(T) >= 4) return make.template operator()<T>();
    __builtin_unreachable();
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Sort>, const RoutineStep& step, int threads) {
  return with_ordered_type(step.dtype, [&]<class T>() -> std::unique_ptr<Kernel> {
    if constexpr (sizeof(T) == 4)
      if (step.attributes_as<SortAttributes>().length <= UINT32_MAX)
        return std::make_unique<Sort<T, uint64_t>>(step, threads);
    return std::make_unique<Sort<T, unsigned __int128>>(step, threads);
  });
}

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Search>, const RoutineStep& step, int threads) {
  return with_ordered_type(step.dtype, [&]<class T>() { return std::make_unique<Search<T>>(step, threads); });
}

}  // namespace fl::cpu
