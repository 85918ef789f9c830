// Running totals. A task takes a band of neighbouring columns from one end to the other, in order.
#include "graph/routines/scan.h"

#include "cpu/steps/routines.h"
#include "cpu/threads.h"

namespace fl::cpu {
namespace {

template <ScanKind kind, class T>
class Scan final : public Kernel {
 public:
  Scan(const RoutineStep& step, int threads) : step_(step), scan_(step.attributes_as<ScanAttributes>()) {
    const int64_t cycles = 2 * scan_.outer * scan_.length * scan_.inner;
    threads_ = useful_threads(threads, cycles);
    bands_ = std::max(ceil_div(scan_.inner, kMaxBand), std::min(threads_ / scan_.outer, scan_.inner / 64));
    tasks_ = std::min(std::max<int64_t>(threads_, cycles / kTaskCycles), scan_.outer * bands_);
  }

  void run(const Frame& frame) const override {
    parallel_for(threads_, tasks_, [&](int64_t task, int) {
      const Range range = share(scan_.outer * bands_, tasks_, task);
      const int64_t start = scan_.reversed * (scan_.length - 1) * scan_.inner,
                    size = scan_.length * scan_.inner;
      const T* x = frame.at<T>(step_.inputs[0]) + start;
      T* y = frame.at<T>(step_.results[0]) + start;
      for (int64_t i = range.begin; i < range.end; ++i) {
        // A few sequences at once hide the latency of each step.
        for (; scan_.inner == 1 && i + kAbreast <= range.end; i += kAbreast)
          scan_band<kAbreast>(x + i * size, y + i * size, kAbreast, size);
        if (i == range.end) break;
        const Range band = share(scan_.inner, bands_, i % bands_);
        const int64_t first = i / bands_ * size + band.begin;
        switch (band.size()) {
          case 1: scan_band<1>(x + first, y + first, 1, 1); break;
          case 2: scan_band<2>(x + first, y + first, 2, 1); break;
          case 3: scan_band<3>(x + first, y + first, 3, 1); break;
          default: scan_band<kMaxBand>(x + first, y + first, band.size(), 1);
        }
      }
    });
  }

 private:
  static constexpr bool kRounds = kind == ScanKind::Sum || kind == ScanKind::Product;
  using Total = std::conditional_t<kRounds, typename formulas::TotalOf<T>::Type, T>;
  static constexpr int64_t kTaskCycles = 30000, kMaxBand = 1024, kAbreast = 4;

  /// Scans sequences that start `pitch` apart. There are `Limit` of them, unless that is `kMaxBand`.
  template <int Limit>
  [[gnu::always_inline]] void scan_band(const T* __restrict x, T* __restrict y, int64_t given_width,
                                        int64_t pitch) const {
    const int64_t width = Limit < kMaxBand ? Limit : given_width,
                  step = scan_.reversed ? -scan_.inner : scan_.inner;
    constexpr int64_t kLinesBetweenChecks = (1 << 20) / Limit;
    Total totals[Limit];
    for (int64_t j = 0; j < width; ++j) totals[j] = formulas::starting_total<kind>(x[j * pitch]);
    for (int64_t first = 0; first < scan_.length; first += kLinesBetweenChecks) {
      if (first > 0) check_interrupt();
      for (int64_t i = first, end = std::min(scan_.length, first + kLinesBetweenChecks); i < end; ++i)
#pragma GCC unroll 4
        for (int64_t j = 0; j < width; ++j)
          y[i * step + j * pitch] = totals[j] =
              formulas::accumulate<kind, Total>(totals[j], x[i * step + j * pitch]);
    }
  }

  const RoutineStep& step_;
  const ScanAttributes scan_;
  int threads_;
  int64_t bands_, tasks_;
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

}  // namespace fl::cpu
