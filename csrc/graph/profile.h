// The times of each step of the plans that run while a profile is being taken. Back ends measure them, and
// everything here is guarded by the back ends' lock.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device.h"
#include "graph/plan.h"

namespace fl {

class PlanProfile {
 public:
  PlanProfile(const Plan& plan, Device device);

  /// Over the latest runs. It ignores the first run's page faults, and other noise.
  float median_microseconds(size_t step) const;

  const Device device;
  std::vector<std::string> descriptions;      ///< By step.
  std::vector<std::optional<size_t>> chains;  ///< By step: the position of its chain.
  std::vector<float> microseconds;            ///< By step, for the back end to fill during a run.
  int64_t runs = 0;

 private:
  friend class Profiler;
  std::vector<std::vector<float>> latest_;
};

/// While it is on, a back end compiles plans that time themselves, so `Backend::configuration` includes that.
class Profiler {
 public:
  bool is_on() const { return on_; }
  void start() { on_ = true; }
  /// Counts the run whose times are in `plan->microseconds`.
  void add_run(const std::shared_ptr<PlanProfile>& plan);
  /// The plans that have run since the start, in the order of their first runs.
  std::vector<PlanProfile> stop();

 private:
  bool on_ = false;
  std::vector<std::shared_ptr<PlanProfile>> plans_;
};

inline bool is_on(const Profiler* profiler) { return profiler && profiler->is_on(); }

}  // namespace fl
