// Shares a map's tiles among threads.
#include "cpu/map/map.h"

#include <mutex>

#include "cpu/map/walker.h"

namespace fl::cpu {
namespace {

/// More tasks than threads let the others help one that falls behind.
constexpr int64_t kTasksForEachThread = 8;
constexpr int64_t kLeastTaskCycles = 16000;

bool has_checks(const Program& program) {
  return std::ranges::any_of(program.code, [](const Instruction& i) { return i.opcode == Opcode::Check; });
}

/// The machine waits for its loads, and gains nothing by streaming its stores.
bool is_streamed_copy(const MapStep& step, int threads) {
  int64_t elements = 0;
  for (const Loop& loop : step.loops) elements += element_count(loop.extents);
  return only_copies(step.program) &&
         pays_to_stream(2 * elements * size_of(step.program.code[0].dtype), threads);
}

/// How many tasks to cut work of so many cycles into.
int64_t task_count(int64_t cycles, int threads) {
  if (threads == 1) return 1;
  return threads * std::clamp<int64_t>(cycles / kLeastTaskCycles / threads, 1, kTasksForEachThread);
}

/// The same for nearly all maps, so that a thread finds its scratch memory in its own cache.
int64_t scratch_offset(int part, int64_t bytes) { return part * round_up(2 * bytes, kThreadGapBytes); }

/// `parallel_for` that reports the failed check of the lowest task, however the threads happen to run.
template <class F>
void run_tasks(int threads, int64_t count, const F& body) {
  std::mutex mutex;
  std::optional<CheckError> error;
  int64_t failed_task = count;
  parallel_for(threads, count, [&](int64_t task, int part) {
    try {
      body(task, part);
    } catch (const CheckError& failure) {
      const std::lock_guard lock(mutex);
      if (task < failed_task) failed_task = task, error = failure;
    }
  });
  if (error) throw *error;
}

/// Threads take whole groups. Each starts on its own share of every loop that is worth sharing, since that is
/// the part that it is likely to have written, as when an optimizer follows the product that made a gradient.
class GroupsKernel final : public Kernel {
 public:
  GroupsKernel(std::vector<CompiledLoop> loops, int64_t cycles, int threads)
      : loops_(std::move(loops)), runs_(threads), tasks_for_each_(task_count(cycles, threads) / threads) {
    const int64_t task_cycles = ceil_div(cycles, tasks_for_each_ * threads);
    // The pieces of a concatenation take turns, so that each finds the lines that they share in the cache.
    const bool take_turns = loops_.size() > 1 && loops_[0].only_copies;
    const int64_t turns = take_turns ? ceil_div(cycles / threads, kLeastTaskCycles) : 1;
    int64_t next_part = 0;
    for (const CompiledLoop& loop : loops_) {
      const auto [groups, in_group] = loop.count_tiles(loop.leading_extent());
      const int64_t parts = std::min<int64_t>(groups, useful_threads(threads, loop.cycles));
      for (int64_t part = 0; part < parts; ++part) {
        const Range own = share(groups, parts, part);
        const int64_t pieces =
            std::min(own.size(), std::max(turns, ceil_div(loop.cycles / parts, task_cycles)));
        std::vector<Run>& runs = runs_[parts == threads ? part : next_part++ % threads];
        for (int64_t piece = 0; piece < pieces; ++piece) {
          const Range range = share(own.size(), pieces, piece);
          runs.push_back({&loop, own.begin + range.begin, range.size(), in_group,
                          (own.begin + range.end) * 1.0 / groups});
        }
      }
      scratch_bytes_ = std::max(scratch_bytes_, loop.scratch_bytes);
    }
    if (take_turns)
      for (std::vector<Run>& runs : runs_) std::ranges::stable_sort(runs, {}, &Run::progress);
    while (runs_.back().empty()) runs_.pop_back();
  }

  int64_t workspace_bytes() const override {
    return scratch_offset(runs_.size() - 1, scratch_bytes_) + scratch_bytes_;
  }

  void run(const Frame& frame) const override {
    run_tasks(runs_.size(), runs_.size() * tasks_for_each_, [&](int64_t task, int part) {
      const std::vector<Run>& runs = runs_[task / tasks_for_each_];
      const Range range = share(runs.size(), tasks_for_each_, task % tasks_for_each_);
      for (const auto& [loop, first, groups, in_group, progress] :
           std::span(runs).subspan(range.begin, range.size()))
        Walker(*loop, frame, frame.workspace + scratch_offset(part, scratch_bytes_), loop->leading_extent(),
               first * in_group)
            .run_groups(groups, in_group);
    });
  }

 private:
  struct Run {
    const CompiledLoop* loop;
    int64_t first_group, groups, tiles_in_group;
    double progress;  ///< The share of the loop that lies before its end.
  };

  std::vector<CompiledLoop> loops_;
  std::vector<std::vector<Run>> runs_;  ///< For each thread.
  int64_t tasks_for_each_;
  int64_t scratch_bytes_ = 0;
};

/// Totals for each piece of each group, kept apart until they are merged in a fixed order.
struct PieceTotals {
  const CompiledLoop& loop;
  int64_t groups, pieces;

  int64_t bytes() const { return groups * pieces * loop.totals_bytes; }
  std::byte* of(const Frame& frame, int64_t group, int64_t piece) const {
    return frame.workspace + (group * pieces + piece) * loop.totals_bytes;
  }

  void merge_and_write(const Frame& frame, std::byte* scratch) const {
    const int64_t in_group = loop.count_tiles(loop.leading_extent()).in_group;
    for (int64_t group = 0; group < groups; ++group) {
      const Walker walker(loop, frame, scratch, loop.leading_extent(), group * in_group);
      for (int64_t piece = 1; piece < pieces; ++piece)
        walker.merge(of(frame, group, 0), of(frame, group, piece));
      walker.write(of(frame, group, 0));
    }
  }
};

/// For a reduction with too few groups to go round: each task runs a piece of one.
class PiecesKernel final : public Kernel {
 public:
  PiecesKernel(CompiledLoop loop, TileCounts counts, int64_t pieces, int threads)
      : loop_(std::move(loop)),
        totals_{loop_, counts.groups, pieces},
        in_group_(counts.in_group),
        threads_(threads) {}

  int64_t workspace_bytes() const override {
    return totals_.bytes() + scratch_offset(threads_ - 1, loop_.scratch_bytes) + loop_.scratch_bytes;
  }

  void run(const Frame& frame) const override {
    std::byte* scratch = frame.workspace + totals_.bytes();
    run_tasks(threads_, totals_.groups * totals_.pieces, [&](int64_t index, int part) {
      const int64_t group = index % totals_.groups, piece = index / totals_.groups;
      const Range tiles = share(in_group_, totals_.pieces, piece);
      Walker walker(loop_, frame, scratch + scratch_offset(part, loop_.scratch_bytes), loop_.leading_extent(),
                    group * in_group_ + tiles.begin);
      walker.clear(totals_.of(frame, group, piece));
      walker.run_tiles(tiles.size(), totals_.of(frame, group, piece));
    });
    totals_.merge_and_write(frame, scratch);
  }

 private:
  CompiledLoop loop_;
  PieceTotals totals_;
  int64_t in_group_;
  int threads_;
};

class SlicedMap final : public SlicedKernel {
 public:
  SlicedMap(CompiledLoop loop, int64_t batch, int threads)
      : loop_(std::move(loop)),
        image_extent_(loop_.leading_extent() / batch),
        reduces_batch_(!loop_.tiling.keeps(loop_.tiling.leading_axis)),
        totals_{loop_, reduces_batch_ ? loop_.count_tiles(1).groups : 0, threads} {}

  int64_t workspace_bytes() const override { return reduces_batch_ ? totals_.bytes() + scratch_bytes() : 0; }
  int64_t scratch_bytes() const override { return loop_.scratch_bytes; }

  void run_slice(const Frame& frame, const Slice& slice) const override {
    const TileCounts counts = loop_.count_tiles(slice.images * image_extent_);
    Walker walker(loop_, frame, slice.scratch, slice.images * image_extent_, 0);
    if (!reduces_batch_) return walker.run_groups(counts.groups, counts.in_group);
    for (int64_t group = 0; group < counts.groups; ++group, walker.advance()) {
      std::byte* totals = totals_.of(frame, group, slice.part);
      if (slice.opens_part) walker.clear(totals);
      walker.run_tiles(counts.in_group, totals);
    }
  }

  void finish(const Frame& frame) const override {
    if (reduces_batch_) totals_.merge_and_write(frame, frame.workspace + totals_.bytes());
  }

 private:
  CompiledLoop loop_;
  int64_t image_extent_;
  bool reduces_batch_;
  PieceTotals totals_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const MapStep& step, int threads, const MapRoutines& routines) {
  if (std::unique_ptr<Kernel> kernel = make_splice_kernel(step, threads, routines)) return kernel;
  std::vector<CompiledLoop> loops;
  loops.reserve(step.loops.size());
  const bool streams = is_streamed_copy(step, threads);
  int64_t cycles = 0;
  for (const Loop& loop : step.loops)
    cycles += loops.emplace_back(step.program, loop, routines, streams).cycles;
  threads = useful_threads(threads, cycles);

  if (reduces(step.program)) {
    const TileCounts counts = loops[0].count_tiles(loops[0].leading_extent());
    // One thread merges the pieces, at up to a cycle for each byte of their totals.
    const int64_t cheap_to_merge = cycles / threads / 16 / loops[0].totals_bytes / threads * threads;
    const int64_t tasks = std::clamp<int64_t>(cheap_to_merge, threads, task_count(cycles, threads));
    const int64_t pieces = std::min(counts.in_group, ceil_div(tasks, counts.groups));
    if (pieces > 1) return std::make_unique<PiecesKernel>(std::move(loops[0]), counts, pieces, threads);
  }
  return std::make_unique<GroupsKernel>(std::move(loops), cycles, threads);
}

std::unique_ptr<SlicedKernel> make_sliced_kernel(const MapStep& step, int64_t batch, int threads,
                                                 const MapRoutines& routines) {
  if (has_checks(step.program)) return nullptr;
  CompiledLoop loop(step.program, step.loops[0], routines);
  // A sum touches one field of its totals.
  const int64_t most_totals_bytes = (128 << 10) * (loop.tiling.sums_in_machine ? Totals::kFields : 1);
  auto kernel = std::make_unique<SlicedMap>(std::move(loop), batch, threads);
  if (kernel->workspace_bytes() - kernel->scratch_bytes() > threads * most_totals_bytes) return nullptr;
  return kernel;
}

}  // namespace fl::cpu
