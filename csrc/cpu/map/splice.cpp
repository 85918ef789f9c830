// Joins pieces that interleave finely, as in padding, stacking or joining channels, in one pass over the
// result.
//
// The result is a run of records that are all put together alike. A block of records is described once, as
// runs of bytes in the order of the result, and the runs that repeat become rows. Runs are written in whole
// vectors, and the next overwrites what is too much.
#include <cstring>

#include "core/layout.h"
#include "cpu/map/map.h"
#include "cpu/threads.h"

namespace fl::cpu {
namespace {

/// In elements.
constexpr int64_t kLeastBlock = 2048, kLongestRecord = 32 << 10, kTaskElements = 64 << 10;

using Run = SplicedRows::Run;

struct Piece {
  SlotId slot;
  int64_t block_step;  ///< In bytes.
  bool is_constant;
};

/// Where an element of a block comes from.
struct Origin {
  int piece;
  int64_t element;
};

/// The rows that cover the most of the first runs. Runs that do not repeat go one by one.
SplicedRows longest_rows(std::span<const Run> runs) {
  SplicedRows best{1, 1, {runs[0]}};
  for (int width = 1; width <= SplicedRows::kMostRuns && 2 * width <= std::ssize(runs); ++width) {
    SplicedRows rows{0, width};
    for (int k = 0; k < width; ++k) (rows.runs[k] = runs[k]).row_step = runs[width + k].from - runs[k].from;
    int64_t next = width;
    for (; next < std::ssize(runs); ++next) {
      const Run& first = rows.runs[next % width];
      if (runs[next].source != first.source || runs[next].bytes != first.bytes ||
          runs[next].from != first.from + next / width * first.row_step)
        break;
    }
    rows.rows = next / width;
    if (rows.rows > 1 && rows.rows * width > best.rows * best.runs_in_row) best = rows;
  }
  return best;
}

class SpliceKernel final : public Kernel {
 public:
  SpliceKernel(const MapStep& step, int64_t total, int64_t record, int threads, const MapRoutines& routines)
      : routines_(routines),
        size_(size_of(step.program.code[0].dtype)),
        total_(total),
        block_(std::min(total, round_up(kLeastBlock, record))),
        threads_(useful_threads(threads, total / 2)),
        tasks_(std::min(ceil_div(total, block_), round_up(ceil_div(total, kTaskElements), threads_))),
        first_output_(step.loops[0].outputs[0].slot) {
    const std::vector<Run> runs = find_runs(trace_block(step));
    for (std::span rest(runs); !rest.empty();
         rest = rest.subspan(parts_.back().rows * parts_.back().runs_in_row))
      parts_.push_back(longest_rows(rest));
    // Otherwise the pieces are better copied one by one.
    constexpr int64_t kShortestRun = 2, kLongestRun = 512;
    pays_ = block_ >= kShortestRun * std::ssize(runs) && block_ <= kLongestRun * std::ssize(runs);
  }

  bool pays() const { return pays_; }

  int64_t workspace_bytes() const override { return threads_ * part_bytes(); }

  void run(const Frame& frame) const override {
    parallel_for(threads_, tasks_, [&](int64_t task, int part) {
      std::byte* const constants = frame.workspace + part * part_bytes();
      auto** const sources = reinterpret_cast<std::byte**>(constants + pieces_.size() * strip_bytes());
      const Range blocks = share(ceil_div(total_, block_), tasks_, task);
      for (size_t i = 0; i < pieces_.size(); ++i) {
        sources[i] = frame.addresses[pieces_[i].slot] + blocks.begin * pieces_[i].block_step;
        if (!pieces_[i].is_constant) continue;
        routines_.fill(size_, constants + i * strip_bytes(), sources[i]);
        sources[i] = constants + i * strip_bytes();
      }
      const int64_t end = std::min(blocks.end * block_, total_);
      for (int64_t first = blocks.begin * block_; first < end; first += block_) {
        write_block(frame.addresses[first_output_] + first * size_, sources, (end - first) * size_);
        for (size_t i = 0; i < pieces_.size(); ++i) sources[i] += pieces_[i].block_step;
      }
    });
  }

 private:
  int64_t strip_bytes() const { return routines_.strip * size_; }
  int64_t part_bytes() const { return round_up(pieces_.size() * (strip_bytes() + sizeof(std::byte*)), 4096); }

  std::vector<Origin> trace_block(const MapStep& step) {
    std::vector<Origin> origins(block_);
    for (const Loop& loop : step.loops) {
      const int piece = static_cast<int>(pieces_.size());
      const Access &input = loop.inputs[0], &output = loop.outputs[0];
      Shape extents = loop.extents;
      extents[0] = block_ / output.strides[0];
      pieces_.push_back(
          {input.slot, extents[0] * input.strides[0] * size_, std::ranges::max(input.strides) == 0});
      std::vector<int64_t> elements;
      for_each_offset(extents, input.strides, [&](int64_t element) { elements.push_back(element); });
      auto element = elements.begin();
      for_each_offset(extents, output.strides,
                      [&](int64_t place) { origins[step.joins_at[piece] + place] = {piece, *element++}; });
    }
    return origins;
  }

  /// A constant is read from a strip that is filled with it.
  std::vector<Run> find_runs(const std::vector<Origin>& origins) const {
    std::vector<Run> runs;
    for (int64_t first = 0, next = 0; first < block_; first = next) {
      const auto [piece, element] = origins[first];
      const bool moves = !pieces_[piece].is_constant;
      const int64_t end = moves ? block_ : std::min(block_, first + routines_.strip);
      while (next < end && origins[next].piece == piece &&
             origins[next].element == element + (next - first) * moves)
        ++next;
      runs.push_back({piece, element * size_, (next - first) * size_});
    }
    return runs;
  }

  /// Writes no more than `room` bytes, since what follows is another task's.
  void write_block(std::byte* to, std::byte* const* sources, int64_t room) const {
    if (room >= block_ * size_ + SplicedRows::kSpill) return routines_.splice(to, sources, parts_);
    const std::byte* const end = to + room;
    for (const SplicedRows& part : parts_) {
      const std::span runs(part.runs, part.runs_in_row);
      int64_t row_bytes = 0;
      for (const Run& run : runs) row_bytes += run.bytes;
      SplicedRows safe = part;
      safe.rows = std::clamp<int64_t>((end - to - SplicedRows::kSpill) / row_bytes, 0, part.rows);
      routines_.splice(to, sources, {&safe, 1});
      to += safe.rows * row_bytes;
      for (int64_t row = safe.rows; row < part.rows; ++row) {
        for (const Run& run : runs) {
          if (to == end) return;
          const int64_t bytes = std::min(run.bytes, end - to);
          std::memcpy(to, sources[run.source] + run.from + row * run.row_step, bytes);
          to += bytes;
        }
      }
    }
  }

  const MapRoutines& routines_;
  const int64_t size_, total_, block_;
  const int threads_;
  const int64_t tasks_;
  const SlotId first_output_;
  std::vector<Piece> pieces_;
  std::vector<SplicedRows> parts_;
  bool pays_;
};

}  // namespace

std::unique_ptr<Kernel> make_splice_kernel(const MapStep& step, int threads, const MapRoutines& routines) {
  if (step.joins_at.empty()) return nullptr;
  int64_t total = 0, record = 1;
  for (const Loop& loop : step.loops) {
    total += element_count(loop.extents);
    record = std::max(record, loop.outputs[0].strides[0]);
  }
  const auto repeats = [&](const Loop& loop) {
    const int64_t stride = loop.outputs[0].strides[0];
    return loop.extents[0] * stride == total && record % stride == 0;
  };
  if (record > kLongestRecord || total < 4 * threads * record || !std::ranges::all_of(step.loops, repeats))
    return nullptr;
  auto kernel = std::make_unique<SpliceKernel>(step, total, record, threads, routines);
  return kernel->pays() ? std::move(kernel) : nullptr;
}

}  // namespace fl::cpu
