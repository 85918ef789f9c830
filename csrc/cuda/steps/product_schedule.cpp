// Chooses how to tile a product, by estimating the cycles of every tiling that fits. Nothing is timed, so the
// choice, and with it the rounding, depends on the shapes and the device alone.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cuda/steps/product.h"
#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

constexpr int kRegisters = 65536, kReservedSharedBytes = 1024;
constexpr int64_t kMostPartials = 1 << 24;

/// The most padded pixels under `count` consecutive windows that start at a multiple of `count`.
double patch_length(const WindowShape& windows, int64_t count) {
  double length = 1, stride = 1, travelled = 0;
  int64_t period = 1;
  for (int axis = kSpatialAxes - 1; axis >= -1; --axis) {
    const WindowAxis a = axis < 0 ? WindowAxis{} : windows.axes[axis];
    const int64_t moves = (period - std::gcd(count, period) + count - 1) / period;
    length += moves * (a.stride * stride - travelled) + (a.kernel - 1) * a.dilation * stride;
    travelled = a.output * a.stride * stride;
    stride *= patch_extent(a);
    period *= a.output;
  }
  return length;
}

class Scheduler {
 public:
  Scheduler(const Product& product, const DeviceInfo& device)
      : product_(product),
        device_(device),
        bytes_(size_of(product.dtype)),
        sum_bytes_(size_of(arithmetic_type(product.dtype))),
        step_(depth_step(product.tensor_cores(), bytes_)) {}

  std::vector<ProductSchedule> rank() && {
    for (int m : {1, 2, 4}) {
      for (int n : {1, 2, 4, 8, 9, 18})
        if (m * n * sum_bytes_ <= (product_.tensor_cores() ? 144 : 64)) try_warps(m, n);
    }
    std::ranges::stable_sort(schedules_, {}, &ProductSchedule::cycles);
    return std::move(schedules_);
  }

 private:
  void try_warps(int fragments_m, int fragments_n) {
    for (int warps : {4, 8}) {
      for (int warps_m = 1; warps_m <= warps; warps_m *= 2) {
        for (int warps_n = 1; warps_m * warps_n <= warps; warps_n *= 2) {
          const Tiling tiling{product_.tensor_cores(),
                              fragments_m,
                              fragments_n,
                              warps_m,
                              warps_n,
                              warps / (warps_m * warps_n),
                              0,
                              0,
                              product_.a.staging,
                              product_.b.staging,
                              product_.out_vector};
          if (tiling.tile_m() >= 2 * round_up(product_.m, kFragmentM)) continue;
          if (tiling.tile_n() >= 2 * round_up(product_.n, kFragmentN)) continue;
          if (tiling.tile_n() > tiling.threads() * tiling.out_vector) continue;
          if (fragments_n % 9 == 0 && product_.n % tiling.tile_n() != 0) continue;
          try_depths(tiling);
        }
      }
    }
  }

  void try_depths(Tiling tiling) {
    const int least = step_ * tiling.warps_k;
    for (tiling.depth = least; tiling.depth <= 16 * least; tiling.depth *= 2) {
      if (tiling.depth > least && tiling.depth >= 2 * product_.k) break;
      try_stages(tiling);
      if (product_.b.windows && (bytes_ > 2 || product_.b.staging.vector == 8))
        try_patch(tiling, &Tiling::b, *product_.b.windows, tiling.depth);
    }
    if (!product_.a.windows || product_.a.windows->channels % step_ != 0) return;
    const WindowShape& windows = *product_.a.windows;
    const int64_t tap = windows.channels, row = windows.same_taps ? tap * windows.axes[2].kernel : tap;
    const int64_t plane = windows.same_taps ? row * windows.axes[1].kernel : tap;
    int64_t previous = 0;
    for (int64_t depth : {tap / 4, tap / 2, tap, row, plane}) {
      if (depth == std::exchange(previous, depth) || depth == 0 || depth % least != 0 || depth > 40 * least)
        continue;
      if (tap % depth != 0 && depth < tap) continue;
      tiling.depth = depth;
      try_patch(tiling, &Tiling::a, windows, tiling.tile_m());
    }
  }

  void try_patch(Tiling tiling, Staging Tiling::* operand, const WindowShape& windows, int count) {
    const double length = patch_length(windows, count);
    if (length * windows.channels * bytes_ > device_.shared_bytes) return;
    if (length >= count * volume(windows.axes, &WindowAxis::kernel)) return;
    (tiling.*operand).patch = length;
    try_stages(tiling);
  }

  void try_stages(Tiling tiling) {
    const int64_t tiles =
        product_.batch * ceil_div(product_.m, tiling.tile_m()) * ceil_div(product_.n, tiling.tile_n());
    const int64_t rounds = ceil_div(product_.k, tiling.depth);
    int64_t previous = 0;
    for (int quarters : {0, 1, 2, 4, 8, 12}) {
      const int64_t wanted = std::clamp<int64_t>(device_.multiprocessors * quarters / 4 / tiles, 1, rounds);
      const int64_t share = ceil_div(rounds, wanted), splits = ceil_div(rounds, share);
      if (splits == std::exchange(previous, splits)) continue;
      if (splits > 1 && splits * product_.batch * product_.m * product_.n > kMostPartials) return;
      tiling.split = splits > 1;
      for (tiling.stages = 2; tiling.stages <= std::min<int64_t>(4, share + 1); ++tiling.stages)
        consider({tiling, tiles, static_cast<int>(splits)}, share);
    }
  }

  int staged_bytes(const ProductOperand& operand, Staging staging, int lines, int depth) const {
    return bytes_ *
           staged_elements(staging, lines, depth, staging.patch ? operand.windows->channels : 0, bytes_);
  }

  /// Each block multiplies `rounds` stages.
  void consider(ProductSchedule schedule, int64_t rounds) {
    const Tiling& t = schedule.tiling;
    const int buffers = std::min<int64_t>(t.stages, rounds);
    const int ring = staged_bytes(product_.a, t.a, t.tile_m(), t.depth) * (t.a.patch ? 1 : buffers) +
                     staged_bytes(product_.b, t.b, t.tile_n(), t.depth) * buffers;
    const int sums = t.warps_k * t.tile_m() * row_pitch(t.tile_n(), false, sum_bytes_) * sum_bytes_;
    schedule.shared_bytes = std::max(ring, sums);
    if (schedule.shared_bytes > device_.shared_bytes) return;
    // A thread's copies are unrolled, and keep their addresses in registers.
    const int copies = ((t.a.patch ? 0 : t.tile_m() / double(t.a.vector)) +
                        (t.b.patch ? 0 : t.tile_n() / double(t.b.vector))) *
                       t.depth / t.threads();
    if (copies > 40) return;

    const int registers =
        t.fragments_m * t.fragments_n * sum_bytes_ + 8 * t.fragments_m + 2 * t.fragments_n + 2 * copies + 40;
    const int64_t blocks = ceil_div(schedule.tiles * schedule.splits, device_.multiprocessors);
    schedule.resident_blocks = std::min<int64_t>(
        {blocks, 8, kRegisters / (std::min(registers, 255) * t.threads()),
         (device_.shared_bytes + kReservedSharedBytes) / (schedule.shared_bytes + kReservedSharedBytes)});
    schedule.cycles = estimate(schedule, rounds, blocks);
    schedules_.push_back(schedule);
  }

  /// What one block asks of its multiprocessor to stage an operand.
  struct Traffic {
    double copies, bytes, fetched_bytes;
  };

  Traffic traffic(const ProductOperand& operand, Staging staging, int lines, int depth,
                  int64_t rounds) const {
    const double elements = !staging.patch ? static_cast<double>(lines) * depth * rounds
                                           : static_cast<double>(staging.patch) * operand.windows->channels *
                                                 (staging.depth_contiguous ? 1 : rounds);
    const bool gathered = operand.windows && !staging.patch;
    const double rereads = gathered ? std::sqrt(volume(operand.windows->axes, &WindowAxis::kernel)) : 1;
    return {elements / staging.vector / 32 * (operand.windows ? 2 : 1), elements * bytes_,
            elements * bytes_ / rereads};
  }

  /// A multiprocessor runs `blocks` blocks. They share its arithmetic, its shared memory and its path to the
  /// L2 cache, and each wave of resident blocks also waits out one block's latencies.
  double estimate(const ProductSchedule& schedule, int64_t rounds, int64_t blocks) const {
    const Tiling& t = schedule.tiling;
    const Traffic a = traffic(product_.a, t.a, t.tile_m(), t.depth, rounds);
    const Traffic b = traffic(product_.b, t.b, t.tile_n(), t.depth, rounds);
    const double steps = static_cast<double>(rounds) * t.depth / step_,
                 warp_steps = steps * t.warps_m * t.warps_n;
    const double results = t.tile_m() * t.tile_n();
    const double arithmetic = warp_steps * t.fragments_m * t.fragments_n * (t.tensor_cores ? 1.6 : 4.5);
    const double reads =
        t.tensor_cores ? 4 * t.fragments_m + 2 * t.fragments_n : 6 * (t.fragments_m + t.fragments_n);
    const double shared =
        warp_steps * reads + (a.bytes + b.bytes) / 64 + results * t.warps_k * sum_bytes_ / 64;
    const double fetching =
        (a.fetched_bytes + b.fetched_bytes + results * (t.split ? sum_bytes_ : bytes_)) / 40;
    const double addressing = 2 * (a.copies + b.copies);
    const double busiest = std::max({arithmetic, shared, fetching});
    const double crowding = 1 + 32.0 / (schedule.resident_blocks * t.threads());
    const double work = crowding * (0.6 * busiest + 0.4 * (arithmetic + shared + fetching) + addressing);
    const double latency = 1000 + rounds * (60 + 300.0 / (t.stages - 1)) + 12 * steps / t.warps_k;
    const double partials = static_cast<double>(schedule.splits) * product_.batch * product_.m * product_.n;
    const double summing = t.split ? 3000 + partials * sum_bytes_ / (25.0 * device_.multiprocessors) : 0;
    return blocks * work + ceil_div(blocks, schedule.resident_blocks) * latency + summing;
  }

  const Product& product_;
  const DeviceInfo& device_;
  const int bytes_, sum_bytes_, step_;
  std::vector<ProductSchedule> schedules_;
};

}  // namespace

std::vector<ProductSchedule> rank_schedules(const Product& product, const DeviceInfo& device) {
  return Scheduler(product, device).rank();
}

}  // namespace fl::cuda
