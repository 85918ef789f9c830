// Vectors run along the rows of a box, and an item is a group.
//
// The pixels that are equal modulo the stride are copied to a sheet of their own, so that neighbouring
// outputs find each tap in neighbouring places. Sums lie as the pixels of a sheet do. A vector may run on
// from one row into the next, and what it computes in the padding is dropped. Where rows are long, vectors
// keep to one each instead, and go straight to the target.
#include <limits>
#include <numeric>
#include <span>

#include "cpu/conv/row_major.h"
#include "cpu/conv/strides.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>, kLongestStride = 3;
/// Whether part of a vector moves as quickly as a whole one.
constexpr bool kHasMasks = kVectorBytes == 64;

/// Part of a row, in a plane of the tensor and in its copy.
struct Run {
  int64_t element, place, count;
};

/// Writes nothing past the end.
template <int Stride>
FUSELET_INLINE void copy_every(const float* from, float* to, int64_t count) {
  if (count < kStep && kHasMasks) {
    const auto part = [&](int i) FUSELET_INLINED {
      return load_first(from + i * kStep, std::clamp<int>((count - 1) * Stride + 1 - i * kStep, 0, kStep));
    };
    return store_first(to, in_order<Stride>(pick_every<Stride>(part)), count);
  }
  if (count < kStep) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[opaque(i) * Stride];
    return;
  }
  const int64_t last = count - kStep;
#pragma GCC unroll 2
  for (int64_t i = 0; i < last; i += kStep)
    store(to + i, in_order<Stride>(load_every<Stride>(from + i * Stride)));
  store(to + last, in_order<Stride>(load_every<Stride>(from + last * Stride)));
}

class Rows final : public Arrangement {
 public:
  Rows(const Correlation& given, bool is_gradient, int threads)
      : Arrangement(given, is_gradient,
                    std::clamp<int64_t>(4 * given.target.channels, given.taps() > 1 ? 72 : 16, 128)),
        phase_(problem.phases[0]) {
    for (int i = 0; i < kAxes; ++i) {
      const PhaseAxis& a = phase_.axes[i];
      sheets_[i] = std::min(a.taps, a.stride / std::gcd(a.stride, a.dilation));
      halo_[i] = (a.taps - 1) * a.dilation / a.stride;
    }
    choose_boxes(threads);
    extents_ = extents_of(boxes_.largest());
    strides_ = dense_strides(extents_, 1);
    // An odd number of cache lines spreads the planes over the cache's sets.
    source_step = round_up(volume(sheets_) * volume(extents_) + kStep, 32) + 16;
    target_step = round_up(volume(extents_) + kStep, 32) + 16;
    vectors = vectors_in(boxes_.largest(), true);
    runs_ = (volume(sheets_) + 1) * volume(extents_) / extents_[kWidth];
    list_bytes = sizeof(Lists) + runs_ * sizeof(Run) + 2 * (vectors + kMostPlaneVectors) * sizeof(int64_t);
    list_taps();
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }
  Range groups_of(int64_t piece) const override { return block_of(problem.groups, groups_in_piece_, piece); }
  int64_t group_of(int64_t item) const override { return item; }

  void open(Job& job, int64_t piece, int64_t unit) const override {
    const Box box = boxes_.at(job.images, unit);
    job.items = groups_of(piece);
    Lists& lists = *static_cast<Lists*>(job.lists);
    Run *const first = reinterpret_cast<Run*>(&lists + 1), *next = first;
    int64_t place = 0;
    for_each_row(sheets_, [&](Point sheet) {
      for (; sheet[kWidth] < sheets_[kWidth]; ++sheet[kWidth], place += volume(extents_))
        list_sheet(box, sheet, place, next);
    });
    lists.sources = {first, next};
    const Point pitches = pitches_of(problem.target);
    const Point runs = target_runs(box.size);
    for_each_row(runs, [&](const Point& row) {
      *next++ = {dot(box.first, pitches) + dot(row, pitches), dot(row, strides_), runs[kWidth]};
    });
    lists.targets = {std::to_address(lists.sources.end()), next};
    clear_around(lists.sources, place, job.source, source_block, source_step);
    if (is_gradient) clear_around(lists.targets, volume(extents_), job.target, target_block, target_step);
    job.is_direct = is_direct_ && runs[kWidth] >= kStep;
    lists.places = list_places(lists.targets, job.is_direct, reinterpret_cast<int64_t*>(first + runs_));
    job.places = &lists.places;
  }

  void load_source(const Job& job, int64_t item, Range channels, const float* source) const override {
    with_constant<kLongestStride>(phase_.axes[kWidth].stride, [&]<int Stride>() {
      load<Stride>(lists_of(job).sources,
                   source + (item * problem.source.channels + channels.begin) * source_plane, source_plane,
                   channels.size(), job.source, source_step);
    });
  }

  void load_target(const Job& job, int64_t item, Range channels, const float* target) const override {
    load<1>(lists_of(job).targets, target + (item * problem.target.channels + channels.begin) * target_plane,
            target_plane, channels.size(), job.target, target_step);
  }

  void store_target(const Job& job, int64_t item, Range channels,
                    const Operands<float>& operands) const override {
    const bool plain = operands.ending.is_plain();
    if (plain && job.is_direct) return;
    for (int64_t k = 0; k < channels.size(); ++k) {
      const int64_t channel = item * problem.target.channels + channels.begin + k,
                    first = channel * target_plane;
      const float* const sums = job.target + k * target_step;
      for (const Run& run : lists_of(job).targets) {
        if (!job.is_direct) copy_every<1>(sums + run.place, operands.target + first + run.element, run.count);
        if (!plain) finish_plane(operands, first + run.element, run.count, channel);
      }
    }
  }

 private:
  /// The runs and the places follow it in memory.
  struct Lists {
    std::span<const Run> sources, targets;
    Places places;
  };

  static const Lists& lists_of(const Job& job) { return *static_cast<const Lists*>(job.lists); }

  static Point pitches_of(const Images& images) {
    Point pitches = dense_strides(images.size, 1);
    pitches[0] = images.strides[0];
    return pitches;
  }

  /// The size of a box, with its rows joined as far as no padding lies between them.
  Point target_runs(Point size) const {
    for (int i = kHeight; i > 0 && halo_[i + 1] == 0; --i) size[kWidth] *= std::exchange(size[i], 1);
    return size;
  }

  int64_t vectors_in(const Point& size, bool is_direct) const {
    const Point strides = dense_strides(extents_of(size), 1);
    const int64_t run = target_runs(size)[kWidth], by_rows = volume(size) / run * ceil_div(run, kStep);
    return is_direct
               ? by_rows
               : std::min(by_rows, ceil_div(dot(size, strides) - dot({1, 1, 1, 1}, strides) + 1, kStep));
  }

  Point extents_of(Point size) const {
    for (int i = 0; i < kAxes; ++i) size[i] += halo_[i];
    return size;
  }

  template <int Stride>
  [[gnu::noinline]] static void load(std::span<const Run> runs, const float* from, int64_t from_step,
                                     int64_t planes, float* to, int64_t to_step) {
    for (; planes > 0; --planes, from += from_step, to += to_step)
      for (const Run& run : runs) copy_every<Stride>(from + run.element, to + run.place, run.count);
  }

  /// Zeros all that the runs leave out of `size` places, and a vector more.
  static void clear_around(std::span<const Run> runs, int64_t size, float* planes, int64_t count,
                           int64_t step) {
    int64_t covered = 0;
    for (const Run& run : runs) covered += run.count;
    if (covered < size) return void(std::fill_n(planes, count * step, 0.f));
    for (int64_t plane = 0; plane < count; ++plane) store(planes + plane * step + size, V{});
  }

  /// The sheet that holds this tap.
  void list_sheet(const Box& box, const Point& tap, int64_t place, Run*& next) const {
    const Point pitches = pitches_of(problem.source);
    Point size, steps;
    int64_t element = 0;
    for (int i = 0; i < kAxes; ++i) {
      const PhaseAxis& a = phase_.axes[i];
      const int64_t origin = a.source_of(box.first[i], 0) + tap[i] * a.dilation % a.stride;
      const auto before = [&](int64_t position) {
        return std::min(ceil_div(std::max<int64_t>(position - origin, 0), a.stride), box.size[i] + halo_[i]);
      };
      const int64_t begin = before(0);
      size[i] = before(problem.source.size[i]) - begin, steps[i] = a.stride * pitches[i];
      element += (origin + begin * a.stride) * pitches[i], place += begin * strides_[i];
    }
    if (size[kWidth] == 0) return;
    for_each_row(size, [&](const Point& row) {
      *next++ = {element + dot(row, steps), place + dot(row, strides_), size[kWidth]};
    });
  }

  Places list_places(std::span<const Run> rows, bool is_direct, int64_t* sources) const {
    int64_t* const targets = sources + vectors + kMostPlaneVectors;
    int64_t count = 0, covered = 0;
    for (const Run& row : rows) {
      const int64_t end = row.place + row.count;
      for (covered = is_direct ? row.place : std::max(covered, row.place); covered < end;
           covered += kStep, ++count) {
        sources[count] = is_direct ? std::min(covered, end - kStep) : covered;
        targets[count] = sources[count] + is_direct * (row.element - row.place);
      }
    }
    for (int64_t* table : {sources, targets}) std::fill_n(table + count, kMostPlaneVectors, table[count - 1]);
    return {sources, targets, count};
  }

  void list_taps() {
    phases.push_back({{}, phase_.list_weights()});
    const Point sheet_strides = dense_strides(sheets_, volume(extents_));
    for (int64_t t = 0; t < source_block * taps; ++t) {
      const Point tap = position_of(t, phase_.all(&PhaseAxis::taps));
      int64_t offset = tap[0] * source_step;
      for (int i = 1; i < kAxes; ++i)
        offset += tap[i] % sheets_[i] * sheet_strides[i] +
                  tap[i] * phase_.axes[i].dilation / phase_.axes[i].stride * strides_[i];
      phases[0].offsets.push_back(offset);
    }
  }

  double item_cycles(const Point& size, bool is_direct) const {
    constexpr double kCyclesToStartAPlane = 30, kLevel1Floats = 7 << 10;
    const Point extents = extents_of(size);
    const int64_t sources = problem.source.channels, targets = problem.target.channels;
    const int64_t passes = ceil_div(sources, source_block), places = volume(sheets_) * volume(extents);
    const auto copying = [&](const Point& rows, int64_t sheets, int64_t stride) {
      const int64_t width = rows[kWidth];
      return kCyclesToStartAPlane +
             sheets * volume(rows) / width *
                 (5 + (width < kStep && !kHasMasks ? 2 * width : (0.3 + stride) * ceil_div(width, kStep)));
    };
    const int64_t count = vectors_in(size, is_direct);
    const int64_t held = source_block * places + (passes > 1 && !is_gradient) * Carry::size(count, targets);
    const double spilling = source_block * places > kLevel1Floats ? 1.06 : 1;
    return crowding(held) *
           (spilling * product_cycles(count, taps, taps > 1 ? 0.85 : 0.6) + 60 * passes +
            sources * copying(extents, volume(sheets_), phase_.axes[kWidth].stride) +
            targets * (is_direct ? kCyclesToStartAPlane
                                 : (is_gradient ? passes : 1) * copying(target_runs(size), 1, 1)));
  }

  void choose_boxes(int threads) {
    constexpr int64_t kCyclesToOpenAJob = 400;
    cycles = std::numeric_limits<double>::infinity();
    const int64_t passes = is_gradient ? ceil_div(problem.source.channels, source_block) : 1;
    for (int64_t pixels = 32; pixels <= 4096; pixels += round_up(pixels / 8, 16)) {
      const Boxes boxes(problem.counts, pixels);
      const int64_t count = boxes.count(problem.counts[0]) * passes;
      const Point& size = boxes.largest();
      const bool is_direct = !is_gradient && target_runs(size)[kWidth] >= kStep &&
                             item_cycles(size, true) < item_cycles(size, false);
      const double each = item_cycles(size, is_direct) / passes;
      const int64_t groups = items_in_task(each, problem.groups, count, threads),
                    cuts = ceil_div(problem.groups, groups);
      const double total =
          with_idling(count * (problem.groups * each + cuts * kCyclesToOpenAJob), count * cuts, threads);
      if (total < cycles)
        cycles = total, boxes_ = boxes, is_direct_ = is_direct, groups_in_piece_ = groups, pieces = cuts;
    }
  }

  const Phase& phase_;
  Point sheets_, halo_;
  Boxes boxes_;
  Point extents_, strides_;  ///< Of a sheet.
  int64_t groups_in_piece_, runs_;
  bool is_direct_;
};

/// The same sums, with each plane as one row if outputs depend on their own pixel alone.
Correlation with_long_rows(Correlation problem) {
  auto& axes = problem.phases[0].axes;
  for (int i = 1; i < kAxes; ++i)
    if (axes[i].taps > 1 || axes[i].stride > 1 || axes[i].origin != 0 ||
        axes[i].count != problem.source.size[i])
      return problem;
  const Point size{problem.counts[0], 1, 1, volume(problem.counts) / problem.counts[0]};
  problem.source.size = problem.target.size = problem.counts = size;
  for (int i = 1; i < kAxes; ++i) axes[i].count = size[i];
  return problem;
}

}  // namespace

std::unique_ptr<Arrangement> make_rows(const Correlation& problem, bool is_gradient, int threads) {
  constexpr double kLargestWindow = 4096;
  if (volume(problem.steps) > 1 || problem.phases[0].axes[kWidth].stride > kLongestStride) return nullptr;
  double window = 1;
  for (const PhaseAxis& a : problem.phases[0].axes) window *= (a.taps - 1) * a.dilation + 1;
  if (window > kLargestWindow) return nullptr;
  return std::make_unique<Rows>(with_long_rows(problem), is_gradient, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
