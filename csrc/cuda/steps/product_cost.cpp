// Estimates the cycles of a schedule. The constants were fitted to the timings of bench/cuda_layers on an
// H100.
#include <algorithm>
#include <cmath>

#include "cuda/steps/product.h"
#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

// Cycles of a multiprocessor.
constexpr double kExactFragment = 4.8, kWarpFragment = 1.6, kWarpgroupFragment = 0.85;
constexpr double kExactRead = 1.9, kWordRead = 2.3, kMatrixRead = 1.4,
                 kWarpgroupRead = 0.5;  // For 8 lines at one step.
constexpr double kStagedByte = 0.013, kSummedByte = 0.014;
constexpr double kFetchedByte = 0.0063, kCrowdedByte = 0.029, kStoredByte = 0.057, kPartialByte = 0.054;
constexpr double kPlainCopy = 0.47, kGatheredCopy = 4.2, kPatchCopy = 7.7, kHalfWordCopy = 2;  // By a warp.
// Cycles of waiting.
constexpr double kLaunch = 1800, kSecondLaunch = 2300, kWave = 390, kRound = 260, kLoad = 93, kStep = 3.4;
constexpr double kCopyInLine = 3.1, kFragmentInLine = 0.42;
// Warpgroups gained on products of 30 microseconds and more, and lost on those of 15 and less.
constexpr double kWarpgroupStart = 4000;
// Pure numbers.
constexpr double kOverlap = 2.1, kLoneThreads = 5.5, kLoneEnds = 0.97, kRereads = 1, kChunkRereads = 0.58;

/// What one block does to stage an operand.
struct Traffic {
  double copies, copy_cycles, bytes, fetched_bytes, loads;
};

Traffic traffic_of(const Product& product, const ProductOperand& operand, const ProductSchedule& schedule,
                   Staging staging, int lines) {
  const Tiling& t = schedule.tiling;
  const double taps = operand.windows ? volume(operand.windows->axes, &WindowAxis::kernel) : 1;
  const bool resident = staging.patch && staging.depth_contiguous,
             gathered = operand.windows && !staging.patch;
  const double loads = resident ? std::ceil(schedule.rounds * t.depth / (taps * t.chunk)) : schedule.rounds;
  const double elements = loads * (staging.patch ? staging.patch * t.chunk : lines * t.depth);
  const double bytes = elements * size_of(product.dtype), copies = elements / staging.vector / 32;
  const double each = (staging.patch ? kPatchCopy
                       : gathered    ? kGatheredCopy
                                     : kPlainCopy) +
                      (staging.vector * size_of(product.dtype) == 2 ? kHalfWordCopy : 0);
  // Neighbouring taps find some of their pixels in the L1 cache.
  const double rereads =
      gathered ? std::pow(taps, t.chunk * size_of(product.dtype) <= 128 ? kChunkRereads : kRereads) : 1;
  return {copies, copies * each, bytes, bytes / rereads, loads};
}

/// Of shared memory, by one warp at one step of depth.
double read_cycles(const Product& product, const Tiling& t) {
  const auto read = [&](Staging staging) {
    if (t.unit == Unit::Exact) return kExactRead * (staging.depth_contiguous ? 0.75 : 1);
    return staging.depth_contiguous || product.dtype == DType::BFloat16 ? kMatrixRead : kWordRead;
  };
  return t.fragments_m * 2 * read(t.a) +
         t.fragments_n * (t.unit == Unit::Warpgroups ? t.fragments_m * kWarpgroupRead : read(t.b));
}

/// The time for several units that work side by side, but not perfectly.
double overlapped(std::initializer_list<double> times) {
  double total = 0;
  for (double time : times) total += std::pow(time, kOverlap);
  return std::pow(total, 1 / kOverlap);
}

}  // namespace

double estimate_cycles(const Product& product, const ProductSchedule& schedule, const DeviceInfo& device) {
  const Tiling& t = schedule.tiling;
  const Traffic a = traffic_of(product, product.a, schedule, t.a, t.tile_m());
  const Traffic b = traffic_of(product, product.b, schedule, t.b, t.tile_n());
  const int64_t all_blocks = schedule.tiles * schedule.splits,
                blocks = ceil_div(all_blocks, device.multiprocessors);
  const double bytes = size_of(product.dtype), sum_bytes = size_of(arithmetic_type(product.dtype));
  const double steps =
      static_cast<double>(schedule.rounds) * t.depth / depth_step(product.tensor_cores(), bytes);
  const double warp_steps = steps * t.warps_m * t.warps_n, results = t.tile_m() * t.tile_n();
  const double fragments = t.fragments_m * t.fragments_n;
  const double fragment = t.unit == Unit::Exact   ? kExactFragment
                          : t.unit == Unit::Warps ? kWarpFragment
                                                  : kWarpgroupFragment;
  const double fetch = kFetchedByte + kCrowdedByte * all_blocks / (blocks * device.multiprocessors);

  // A block's first loads and its stores overlap only with the work of other blocks.
  const double first_bytes = a.fetched_bytes / a.loads + b.fetched_bytes / b.loads;
  const double ends = first_bytes * fetch + results * (t.warps_k * sum_bytes * kSummedByte +
                                                       (t.split ? sum_bytes : bytes) * kStoredByte);
  const double exposed = std::pow(kLoneEnds, schedule.resident_blocks - 1);
  const double work =
      exposed * ends +
      overlapped({warp_steps * fragments * fragment + a.copy_cycles + b.copy_cycles,
                  warp_steps * read_cycles(product, t) + (a.bytes + b.bytes) * kStagedByte,
                  (a.fetched_bytes + b.fetched_bytes - first_bytes) * fetch + (1 - exposed) * ends});
  const double latency =
      kWave + schedule.rounds * (kRound + kLoad / (t.stages - 1)) +
      steps / t.warps_k * (kStep + (t.unit == Unit::Warpgroups ? 0 : fragments * kFragmentInLine)) +
      (a.copies + b.copies) * 32 / t.threads() * kCopyInLine;
  const double crowding = 1 + kLoneThreads / (schedule.resident_blocks * t.threads());
  const double partials = static_cast<double>(schedule.splits) * product.batch * product.m * product.n;
  const double summing =
      t.split ? kSecondLaunch + partials * sum_bytes * kPartialByte / device.multiprocessors : 0;
  const double start = kLaunch + (t.unit == Unit::Warpgroups ? kWarpgroupStart : 0);
  return start + blocks * work * crowding + ceil_div(blocks, schedule.resident_blocks) * latency + summing;
}

}  // namespace fl::cuda
