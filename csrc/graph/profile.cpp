#include "graph/profile.h"

#include <algorithm>
#include <utility>

#include "graph/describe.h"

namespace fl {

PlanProfile::PlanProfile(const Plan& plan, Device device)
    : device(device), chains(plan.steps.size()), microseconds(plan.steps.size()) {
  for (const Step& step : plan.steps) descriptions.push_back(describe(step));
  for (size_t i = 0; i < plan.chains.size(); ++i)
    std::fill(chains.begin() + plan.chains[i].first, chains.begin() + plan.chains[i].end, i);
}

float PlanProfile::median_microseconds(size_t step) const {
  std::vector<float> times;
  for (const std::vector<float>& run : latest_) times.push_back(run[step]);
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

void Profiler::add_run(const std::shared_ptr<PlanProfile>& plan) {
  constexpr int64_t kKeptRuns = 128;
  if (plan->runs == 0) plans_.push_back(plan);
  if (plan->runs < kKeptRuns) plan->latest_.emplace_back();
  plan->latest_[plan->runs++ % kKeptRuns] = plan->microseconds;
}

// A cached plan keeps its profile, and starts it afresh the next time.
std::vector<PlanProfile> Profiler::stop() {
  on_ = false;
  std::vector<PlanProfile> taken;
  for (const std::shared_ptr<PlanProfile>& plan : std::exchange(plans_, {})) {
    taken.push_back(*plan);
    plan->runs = 0;
    plan->latest_.clear();
  }
  return taken;
}

}  // namespace fl
