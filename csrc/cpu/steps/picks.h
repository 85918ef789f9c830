// Fills the vector lanes where pixels are narrower than a vector, by letting them run along a line of pixels.
//
// Each lane then needs elements from its own place in the source line. They lie close together, so a few
// loads and permutations fetch them. The places are worked out once for a stretch of the line, and serve all
// lines.
#pragma once

#include <algorithm>
#include <span>

#include "core/shape.h"
#include "cpu/threads.h"
#include "cpu/vector_permute.h"

namespace fl::cpu::FUSELET_ISA {

/// Output r draws on the entries from `starts[r]` up to `starts[r + 1]`.
template <class T>
struct SparseMatrix {
  const int64_t *starts, *sources;
  const T* weights;

  Range entries(int64_t output) const { return {starts[output], starts[output + 1]}; }
  SparseMatrix from(int64_t output) const { return {starts + output, sources, weights}; }

  /// Of the first so many outputs: in all, and in any one.
  int64_t count_entries(int64_t outputs) const { return starts[outputs] - starts[0]; }
  int64_t most_entries(int64_t outputs) const {
    int64_t most = 0;
    for (int64_t output = 0; output < outputs; ++output) most = std::max(most, entries(output).size());
    return most;
  }

  /// A range that holds all the sources of these outputs.
  Range reach(Range outputs) const {
    if (starts[outputs.begin] == starts[outputs.end]) return {0, 0};
    const auto [least, most] =
        std::ranges::minmax(std::span(sources + starts[outputs.begin], sources + starts[outputs.end]));
    return {least, most + 1};
  }
};

/// The same line of N images, which share the cost of following the picks.
template <class Element, int N>
struct Abreast {
  Element* first;
  int64_t pitch;

  Element* operator[](int image) const { return first + image * pitch; }
  Abreast operator+(int64_t elements) const { return {first + elements, pitch}; }

  template <class F>
  FUSELET_INLINE static void each(const F& body) {
#pragma GCC unroll 4
    for (int image = 0; image < N; ++image) body(image);
  }
};

/// One entry for each lane of an output vector. A lane that has run out of entries repeats its last.
template <class T>
struct Pick {
  static constexpr int kMostPermutations = 8;

  MaskOf<Vec<T>> places;  ///< In the source line, from `base`.
  MaskOf<Vec<T>> is_new;  ///< False for a repeat, and for a lane with no entries.
  Vec<T> weights;
  MaskOf<Vec<T>> held_places;  ///< From the base of its `Picks::Vector`.
  int64_t base;
  int64_t permutations;  ///< One for each vector that the places span, or none if they are consecutive.

  /// `load_vector` gives a vector of T from consecutive elements.
  template <class Element, int N, class Load>
  FUSELET_INLINE void fetch(Vec<T> (&values)[N], Abreast<Element, N> lines, const Load& load_vector) const {
    const MaskOf<Vec<T>> lanes = places;
    lines = lines + base;
    if (permutations > kMostPermutations) [[unlikely]]
      return lines.each([&](int k) { values[k] = fetch_one_by_one(lines[k]); });
    lines.each([&](int k) { values[k] = load_vector(lines[k]); });
    if (permutations == 0) return;
    lines.each([&](int k) { values[k] = permute(values[k], lanes); });
    for (int first = kLanes<T>; first < permutations * kLanes<T>; first += kLanes<T>) {
      const auto is_earlier = lanes < first;
      lines.each(
          [&](int k) { values[k] = is_earlier ? values[k] : permute(load_vector(lines[k] + first), lanes); });
    }
  }
  template <int N>
  FUSELET_INLINE void fetch(Vec<T> (&values)[N], Abreast<const T, N> lines) const {
    fetch(values, lines, [](const T* first) { return load(first); });
  }

 private:
  template <class Element>
  FUSELET_INLINE Vec<T> fetch_one_by_one(const Element* line) const {
    alignas(kVectorBytes) T value[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) value[lane] = line[places[lane]];
    return load(value);
  }
};

/// The picks for a stretch of an output line.
template <class T>
class Picks {
 public:
  static constexpr int kMostEntries = 32;

  /// An output vector has at least one pick.
  struct Vector {
    std::span<const Pick<T>> picks;
    int64_t base;  ///< Where the `held()` vectors of a source line start that have all its sources.
  };

  /// Whether they are worth working out for so many lines.
  static bool suit(int64_t channels, int64_t lines) { return 2 * channels <= kLanes<T> && lines >= 4; }

  /// Covers the first elements of `wanted`, as many as fit. No output has more than `kMostEntries` entries.
  Picks(const SparseMatrix<T>& matrix, int64_t channels, Range wanted)
      : elements_{wanted.begin, wanted.begin} {
    Range reaches[kCapacity];
    for (Pick<T>* next = picks_; elements_.end < wanted.end && next + kMostEntries <= picks_ + kCapacity;
         ++count_) {
      const int64_t lanes = std::min<int64_t>(kLanes<T>, wanted.end - elements_.end);
      vectors_[count_].picks = {next, add_vector(matrix, channels, lanes, next, reaches[count_])};
      held_ = std::max(held_, ceil_div(reaches[count_].size(), kLanes<T>));
      next += vectors_[count_].picks.size(), elements_.end += lanes;
    }
    const Range pixels = matrix.reach({elements_.begin / channels, ceil_div(elements_.end, channels)});
    reach_ = {pixels.begin * channels, pixels.end * channels};
    Pick<T>* pick = picks_;
    for (int i = 0; i < count_; ++i) {
      // The last held vector has to start within the line.
      vectors_[i].base = std::clamp<int64_t>(reach_.end - 1 - (held_ - 1) * kLanes<T>, 0, reaches[i].begin);
      for (size_t k = 0; k < vectors_[i].picks.size(); ++k, ++pick)
        pick->held_places =
            pick->places + static_cast<ElementOf<MaskOf<Vec<T>>>>(pick->base - vectors_[i].base);
    }
  }
  Picks(const Picks&) = delete;

  Range elements() const { return elements_; }
  /// A range that holds all the elements that they take from a source line.
  Range reach() const { return reach_; }
  /// Whether each output is just one of the inputs.
  bool only_select() const { return only_select_; }

  bool are_mostly_consecutive() const {
    const auto is_consecutive = [](const Vector& vector) { return vector.picks.back().permutations == 0; };
    return 2 * std::ranges::count_if(vectors(), is_consecutive) > count_;
  }

  /// How many consecutive vectors of a source line cover the sources of any one output vector.
  int64_t held() const { return held_; }
  std::span<const Vector> vectors() const { return {vectors_, vectors_ + count_}; }

  /// Calls `body(first element, picks)`.
  template <class F>
  FUSELET_INLINE void for_each_vector(const F& body) const {
    int64_t element = elements_.begin;
    for (const Vector& vector : vectors()) body(element, vector.picks), element += kLanes<T>;
  }

 private:
  static constexpr int kCapacity = 160;

  /// Returns how many picks it takes, and sets the range of their places.
  size_t add_vector(const SparseMatrix<T>& matrix, int64_t channels, int64_t lanes, Pick<T>* picks,
                    Range& reach) {
    reach = {INT64_MAX, 1};
    Range entries[kLanes<T>];
    int64_t channel_of[kLanes<T>], count = 1;
    for (int64_t lane = 0, pixel = elements_.end / channels, channel = elements_.end % channels; lane < lanes;
         ++lane) {
      entries[lane] = matrix.entries(pixel);
      channel_of[lane] = channel;
      count = std::max(count, entries[lane].size());
      only_select_ &= entries[lane].size() == 1 && matrix.weights[entries[lane].begin] == 1;
      if (++channel == channels) channel = 0, ++pixel;
    }
    for (int64_t k = 0; k < count; ++k) {
      Pick<T>& pick = picks[k] = Pick<T>();
      int64_t least = INT64_MAX, most = 0;
      for (int lane = 0; lane < lanes; ++lane) {
        if (entries[lane].size() == 0) continue;
        const int64_t entry = std::min(entries[lane].begin + k, entries[lane].end - 1);
        const int64_t place = matrix.sources[entry] * channels + channel_of[lane];
        pick.places[lane] = place;
        pick.is_new[lane] = -(k < entries[lane].size());
        pick.weights[lane] = matrix.weights[entry];
        least = std::min(least, place), most = std::max(most, place);
      }
      pick.base = std::min(least, most);
      reach = {std::min(reach.begin, pick.base), std::max(reach.end, most + 1)};
      pick.places -= static_cast<ElementOf<decltype(pick.places)>>(pick.base);
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        if (lane >= lanes || entries[lane].size() == 0)
          pick.places[lane] = 0;
        else if (pick.places[lane] != lane)
          pick.permutations = (most - pick.base) / kLanes<T> + 1;
      }
    }
    return count;
  }

  Range elements_, reach_;
  bool only_select_ = true;
  int count_ = 0;
  int64_t held_ = 1;
  Vector vectors_[kCapacity];
  Pick<T> picks_[kCapacity];
};

}  // namespace fl::cpu::FUSELET_ISA
