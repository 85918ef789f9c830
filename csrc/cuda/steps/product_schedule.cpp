// Chooses how to tile a product, by estimating the cycles of every tiling that fits. Nothing is timed, so the
// choice, and with it the rounding, depends on the shapes and the device alone.
#include <algorithm>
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
        windows_(product.a.windows ? product.a.windows : product.b.windows),
        taps_(windows_ ? volume(windows_->axes, &WindowAxis::kernel) : 1),
        bytes_(size_of(product.dtype)),
        sum_bytes_(size_of(arithmetic_type(product.dtype))),
        step_(depth_step(product.tensor_cores(), bytes_)) {}

  std::vector<ProductSchedule> all() && {
    const bool has_warpgroups = device_.architecture == 90 && product_.tensor_cores() && bytes_ == 4 &&
                                product_.b.staging.vector == 4;
    for (int m : {1, 2, 4}) {
      for (int n : {1, 2, 4, 8, 9, 18})
        if (m * n * sum_bytes_ <= (product_.tensor_cores() ? 144 : 64)) try_warps(m, n);
      for (int n : {8, 16, 24, 32}) {
        for (int warps : {4, 8})
          if (has_warpgroups && m * n <= 32) try_chunks({Unit::Warpgroups, m, n, warps, 1, 1});
      }
    }

    return std::move(schedules_);
  }

 private:
  void try_warps(int fragments_m, int fragments_n) {
    const Unit unit = product_.tensor_cores() ? Unit::Warps : Unit::Exact;
    for (int warps : {4, 8}) {
      for (int warps_m = 1; warps_m <= warps; warps_m *= 2) {
        for (int warps_n = 1; warps_m * warps_n <= warps; warps_n *= 2)
          try_chunks({unit, fragments_m, fragments_n, warps_m, warps_n, warps / (warps_m * warps_n)});
      }
    }
  }

  void try_chunks(Tiling tiling) {
    tiling.a = product_.a.staging;
    tiling.b = product_.b.staging;
    tiling.out_vector = product_.out_vector;
    if (tiling.tile_m() >= 2 * round_up(product_.m, kFragmentM)) return;
    if (tiling.tile_n() >= 2 * round_up(product_.n, kFragmentN)) return;
    if (tiling.tile_n() > tiling.threads() * tiling.out_vector) return;
    if (tiling.fragments_n % 3 == 0 && product_.n % tiling.tile_n() != 0) return;
    tiling.chunk = windows_ ? windows_->channels : 0;
    try_depths(tiling);
    if (taps_ == 1 || !windows_->same_taps) return;
    for (int bytes : {128, 64}) {
      tiling.chunk = bytes / bytes_;
      if (windows_->channels > tiling.chunk && windows_->channels % tiling.chunk == 0) try_depths(tiling);
    }
  }

  void try_depths(Tiling tiling) {
    const bool slabs = tiling.unit == Unit::Warpgroups,
               whole = !windows_ || tiling.chunk == windows_->channels;
    const int least = slabs ? kSlabDepth : step_ * tiling.warps_k;
    for (tiling.depth = least; tiling.depth <= (slabs ? 4 : 16) * least; tiling.depth *= 2) {
      if (tiling.depth > least && tiling.depth >= 2 * product_.k) break;
      if (whole || (slabs && tiling.chunk == kSlabDepth)) try_splits(tiling);
      if (product_.b.windows && !slabs && (bytes_ > 2 || tiling.b.vector == 8) &&
          (whole || taps_ * tiling.chunk % tiling.tile_n() == 0))
        try_patch(tiling, &Tiling::b, tiling.depth);
    }
    if (!product_.a.windows) return;
    const int64_t tap = tiling.chunk, row = windows_->same_taps ? tap * windows_->axes[2].kernel : tap;
    const int64_t plane = windows_->same_taps ? row * windows_->axes[1].kernel : tap;
    int64_t previous = 0;
    for (int64_t depth : {tap / 8, tap / 4, tap / 2, tap, row, plane}) {
      if (depth == std::exchange(previous, depth) || depth == 0 || depth % least != 0 || depth > 40 * least)
        continue;
      if (tap % step_ != 0 || (depth < tap && tap % depth != 0)) continue;
      tiling.depth = depth;
      try_patch(tiling, &Tiling::a, tiling.tile_m());
    }
  }

  void try_patch(Tiling tiling, Staging Tiling::* operand, int count) {
    const double length = patch_length(*windows_, count);
    if (length * tiling.chunk * bytes_ > device_.shared_bytes || length >= count * taps_) return;
    (tiling.*operand).patch = length;
    try_splits(tiling);
  }

  void try_splits(Tiling tiling) {
    const int64_t tiles =
        product_.batch * ceil_div(product_.m, tiling.tile_m()) * ceil_div(product_.n, tiling.tile_n());
    const int64_t all_rounds = ceil_div(product_.k, tiling.depth);
    int64_t previous = 0;
    for (int quarters : {0, 2, 4, 8, 12}) {
      const int64_t wanted =
          std::clamp<int64_t>(device_.multiprocessors * quarters / 4 / tiles, 1, all_rounds);
      const int64_t rounds = ceil_div(all_rounds, wanted), splits = ceil_div(all_rounds, rounds);
      if (splits == std::exchange(previous, splits)) continue;
      if (splits > 1 && splits * product_.batch * product_.m * product_.n > kMostPartials) return;
      tiling.split = splits > 1;
      for (tiling.stages = 2; tiling.stages <= std::min<int64_t>(4, rounds + 1); ++tiling.stages)
        consider({tiling, tiles, static_cast<int>(splits), rounds});
    }
  }

  /// Returns false if the tiling cannot work.
  bool assign_buffers(Tiling& t, int64_t rounds) const {
    t.a.buffers = t.b.buffers = std::min<int64_t>(t.stages, rounds);
    if (t.unit == Unit::Warpgroups) t.b.buffers = std::min<int64_t>(kSlabBuffers, rounds + 1);
    if (!t.a.patch) return true;
    // If a block meets several chunks, the next one's patch loads while this one's is in use.
    const int64_t chunk_rounds = taps_ * t.chunk / t.depth;
    t.a.buffers = t.chunk == windows_->channels || chunk_rounds % rounds == 0 ? 1 : 2;
    return t.a.buffers == 1 || t.stages - 1 <= chunk_rounds;
  }

  int shared_bytes(const Tiling& t) const {
    const int a = staged_elements(t.a, t.tile_m(), t.depth, t.chunk, bytes_);
    const bool slabs = t.unit == Unit::Warpgroups;
    const int b = slabs ? t.tile_n() * t.depth : staged_elements(t.b, t.tile_n(), t.depth, t.chunk, bytes_);
    return std::max((a * t.a.buffers + b * t.b.buffers) * bytes_ + (slabs ? kSlabAlignment : 0),
                    t.warps_k * t.tile_m() * sums_pitch(t, sum_bytes_) * sum_bytes_);
  }

  void consider(ProductSchedule schedule) {
    Tiling& t = schedule.tiling;
    if (!assign_buffers(t, schedule.rounds)) return;
    schedule.shared_bytes = shared_bytes(t);
    // A thread's copies are unrolled, and keep their addresses in registers.
    const auto copies_of = [&](Staging s, int lines) {
      return s.patch ? 0 : lines * t.depth / s.vector / t.threads();
    };
    const int b_copies = copies_of(t.b, t.tile_n()), copies = copies_of(t.a, t.tile_m()) + b_copies;
    const int registers =
        t.fragments_m * t.fragments_n * sum_bytes_ + 8 * t.fragments_m + 2 * copies + 40 +
        (t.unit == Unit::Warpgroups ? 4 * std::max(b_copies, 4) + 8 * t.fragments_m : 2 * t.fragments_n);
    if (schedule.shared_bytes > device_.shared_bytes || copies > 40 || registers > 272) return;

    schedule.resident_blocks = std::min<int64_t>(
        {ceil_div(schedule.tiles * schedule.splits, device_.multiprocessors), 8,
         kRegisters / (std::min(registers, 255) * t.threads()),
         (device_.shared_bytes + kReservedSharedBytes) / (schedule.shared_bytes + kReservedSharedBytes)});
    schedule.cycles = estimate_cycles(product_, schedule, device_);
    schedules_.push_back(schedule);
  }

  const Product& product_;
  const DeviceInfo& device_;
  const std::optional<WindowShape>& windows_;
  const int64_t taps_;
  const int bytes_, sum_bytes_, step_;
  std::vector<ProductSchedule> schedules_;
};

}  // namespace

std::vector<ProductSchedule> schedules_of(const Product& product, const DeviceInfo& device) {
  return Scheduler(product, device).all();
}

ProductSchedule best_schedule(const Product& product, const DeviceInfo& device) {
  return std::ranges::min(schedules_of(product, device), {}, &ProductSchedule::cycles);
}

}  // namespace fl::cuda
