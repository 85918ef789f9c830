// Running totals. A task takes a band of neighbouring columns from one end to the other, in order. Where
// there are too few columns to fill vectors, several sequences are transposed to lie side by side. A lone
// column of float32 sums instead doubles their reach within each vector.
#include "graph/routines/scan.h"

#include "cpu/map/routines/machine.h"
#include "cpu/steps/routines.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// Each lane takes the one `Distance` before it in the scan, or a lane of the second vector if there is none.
template <bool reversed, int Distance>
struct Earlier {
  static constexpr int lane(int i) {
    const int source = reversed ? i + Distance : i - Distance;
    return source >= 0 && source < kLanes<double> ? source : kLanes<double> + i;
  }
};

template <bool reversed, int Distance = 1>
FUSELET_INLINE Vec<double> running_sums(Vec<double> v) {
  if constexpr (Distance == kLanes<double>)
    return v;
  else
    return running_sums<reversed, 2 * Distance>(
        v + shuffle<Earlier<reversed, Distance>, kLanes<double>>(v, Vec<double>{}));
}

/// Compilers would convert it in two halves.
FUSELET_INLINE Vec<double> widened(Vec<float, kLanes<double>> v) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, v);
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(v);
#else
  return __builtin_convertvector(v, Vec<double>);
#endif
}

template <ScanKind kind, class T>
class Scan final : public Kernel {
 public:
  Scan(const RoutineStep& step, int threads) : step_(step), scan_(step.attributes_as<ScanAttributes>()) {
    const int64_t cycles = 2 * scan_.outer * scan_.length * scan_.inner;
    threads_ = useful_threads(threads, cycles);
    bands_ = std::max(ceil_div(scan_.inner, kMaxBand), std::min(threads_ / scan_.outer, scan_.inner / 64));
    tasks_ = std::min(std::max<int64_t>(threads_, cycles / kTaskCycles), scan_.outer * bands_);
    in_lanes_ = kAddsFloats && scan_.inner == 1 && scan_.length >= 4 * kLanes<Total>;
    transposes_ = !in_lanes_ && scan_.inner < kNarrow && scan_.outer >= threads_ * kLanes<T>;
    if (transposes_) tasks_ = std::min(tasks_, scan_.outer / (threads_ * kLanes<T>)*threads_);
  }

  void run(const Frame& frame) const override {
    parallel_for(threads_, tasks_, [&](int64_t task, int) {
      const Range range = share(scan_.outer * bands_, tasks_, task);
      const int64_t size = scan_.length * scan_.inner;
      T *x = frame.at<T>(step_.inputs[0]), *y = frame.at<T>(step_.results[0]);
      if (transposes_) {
        const int64_t most = std::clamp<int64_t>(kTile / size, 2 * kLanes<T>, kMaxBand / scan_.inner);
        for (int64_t blocks = ceil_div(range.size(), most), i = 0; i < blocks; ++i) {
          const Range block = share(range.size(), blocks, i);
          const int64_t first = (range.begin + block.begin) * size;
          scan_side_by_side(x + first, y + first, block.size());
        }
        return;
      }
      for (int64_t i = range.begin; i < range.end; ++i) {
        const Range band = share(scan_.inner, bands_, i % bands_);
        const int64_t first = i / bands_ * size + band.begin;
        if (!in_lanes_)
          scan_band(x + first, y + first, band.size());
        else if constexpr (kAddsFloats)
          scan_.reversed ? add_in_lanes<true>(x + first, y + first)
                         : add_in_lanes<false>(x + first, y + first);
      }
    });
  }

 private:
  static constexpr bool kRounds = kind == ScanKind::Sum || kind == ScanKind::Product;
  using Total = std::conditional_t<kRounds, typename formulas::TotalOf<T>::Type, T>;
  static constexpr bool kAddsFloats = kind == ScanKind::Sum && std::is_same_v<T, float>;
  static constexpr int64_t kTaskCycles = 30000, kMaxBand = 1024, kNarrow = 16, kTile = 2048;
  /// Few enough lines for the processor to overlap the columns that it takes one by one.
  static constexpr int64_t kShortPiece = 16;

  /// Calls `body(first, lines, starts)` on pieces of the length, in the order of the scan.
  template <class Body>
  void for_each_piece(int64_t most, const Body& body) const {
    for (int64_t done = 0, pieces = 0; done < scan_.length; done += most) {
      if (++pieces % 256 == 0) check_interrupt();
      const int64_t lines = std::min(most, scan_.length - done);
      body(scan_.reversed ? scan_.length - done - lines : done, lines, done == 0);
    }
  }

  /// Carries `totals` through lines of `width` elements that are `pitch` apart.
  [[gnu::noinline]] void scan_lines(const T* __restrict x, T* __restrict y, Total* __restrict totals,
                                    int64_t lines, int64_t width, int64_t pitch, bool starts) const {
    if (scan_.reversed) x += (lines - 1) * pitch, y += (lines - 1) * pitch, pitch = -pitch;
    for (int64_t j = 0; starts && j < width; ++j) totals[j] = formulas::starting_total<kind>(x[j]);
    if (width < 4) {
      // A total that went through memory would hold up each step.
      for (int64_t j = 0; j < width; ++j) {
        Total total = totals[j];
        for (int64_t i = 0; i < lines; ++i)
          y[i * pitch + j] = total = formulas::accumulate<kind, Total>(total, x[i * pitch + j]);
        totals[j] = total;
      }
      return;
    }
    for (int64_t i = 0; i < lines; ++i)
      for (int64_t j = 0; j < width; ++j)
        y[i * pitch + j] = totals[j] = formulas::accumulate<kind, Total>(totals[j], x[i * pitch + j]);
  }

  void scan_band(const T* x, T* y, int64_t width) const {
    Total totals[kMaxBand];
    for_each_piece(width > 1 && width < 4 ? kShortPiece : 2 * kTile / width, [&](int64_t first, int64_t lines,
                                                                                 bool starts) {
      scan_lines(x + first * scan_.inner, y + first * scan_.inner, totals, lines, width, scan_.inner, starts);
    });
  }

  template <bool reversed>
  void add_in_lanes(const T* x, T* y) const {
    constexpr int n = kLanes<double>;
    Vec<double> total{};
    for_each_piece(kTile, [&](int64_t first, int64_t lines, bool) {
      int64_t done = 0;
      for (; done + n <= lines; done += n) {
        const int64_t i = first + (reversed ? lines - done - n : done);
        const Vec<double> sums = running_sums<reversed>(widened(load<T, n>(x + i)));
        store(y + i, __builtin_convertvector(total + sums, Vec<T, n>));
        total += splat(sums[reversed ? 0 : n - 1]);
      }
      for (; done < lines; ++done) {
        const int64_t i = first + (reversed ? lines - done - 1 : done);
        y[i] = (total += double(x[i]))[0];
      }
    });
  }

  void scan_side_by_side(T* x, T* y, int64_t sequences) const {
    alignas(kCacheLine) T values[kTile], results[kTile + kLanes<T>];
    Total totals[kMaxBand];
    const int64_t width = sequences * scan_.inner;
    const int64_t size = scan_.length * scan_.inner;
    const Copy in{sizeof(T), {0, sequences, 1}, {0, 1, size}},
        out{sizeof(T), {0, size, 1}, {0, 1, sequences}};
    const auto bytes = [](T* data) { return reinterpret_cast<std::byte*>(data); };
    for_each_piece(kTile / width, [&](int64_t first, int64_t lines, bool starts) {
      copy(in, bytes(values), bytes(x + first * scan_.inner), 1, lines * scan_.inner, sequences);
      scan_lines(values, results, totals, lines, width, width, starts);
      copy(out, bytes(y + first * scan_.inner), bytes(results), 1, sequences, lines * scan_.inner);
    });
  }

  const RoutineStep& step_;
  const ScanAttributes scan_;
  int threads_;
  int64_t bands_, tasks_;
  bool in_lanes_, transposes_;
};

template <ScanKind kind>
std::unique_ptr<Kernel> make_scan(const RoutineStep& step, int threads) {
  if (step.dtype == DType::Float32) return std::make_unique<Scan<kind, float>>(step, threads);
  if (step.dtype == DType::Float64) return std::make_unique<Scan<kind, double>>(step, threads);
  return std::make_unique<Scan<kind, int64_t>>(step, threads);
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Scan>, const RoutineStep& step, int threads) {
  using enum ScanKind;
  constexpr decltype(&make_scan<Sum>) makers[] = {make_scan<Sum>, make_scan<Product>, make_scan<Max>,
                                                  make_scan<Min>};
  return makers[int(step.attributes_as<ScanAttributes>().kind)](step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
