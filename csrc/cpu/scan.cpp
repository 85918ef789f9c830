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
      for (int64_t i = range.begin; i < range.end; ++i) {
        const Range band = scan_.inner == 1 ? Range{0, 1} : share(scan_.inner, bands_, i % bands_);
        const int64_t line =
            (bands_ == 1 ? i : i / bands_) * scan_.length + scan_.reversed * (scan_.length - 1);
        const T* x = frame.at<T>(step_.inputs[0]) + line * scan_.inner + band.begin;
        T* y = frame.at<T>(step_.results[0]) + line * scan_.inner + band.begin;
        band.size() == 1 ? scan_band<1>(x, y, 1) : scan_band<kMaxBand>(x, y, band.size());
      }
    });
  }

 private:
  using Total = typename formulas::TotalOf<T>::Type;
  static constexpr int64_t kTaskCycles = 30000, kMaxBand = 1024;

  template <int Limit>
  void scan_band(const T* __restrict x, T* __restrict y, int64_t given_width) const {
    const int64_t width = Limit == 1 ? 1 : given_width, step = scan_.reversed ? -scan_.inner : scan_.inner;
    constexpr int64_t kLinesBetweenChecks = (1 << 20) / Limit;
    Total totals[Limit];
    for (int64_t j = 0; j < width; ++j) totals[j] = formulas::starting_total<kind>(x[j]);
    for (int64_t first = 0; first < scan_.length; first += kLinesBetweenChecks) {
      if (first > 0) check_interrupt();
      for (int64_t i = first, end = std::min(scan_.length, first + kLinesBetweenChecks); i < end; ++i)
        for (int64_t j = 0; j < width; ++j)
          y[i * step + j] = totals[j] = formulas::accumulate<kind, Total>(totals[j], x[i * step + j]);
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
