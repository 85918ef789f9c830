// How many threads to use: as many as the process's affinity and CPU quota allow, unless the user says.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <thread>

#include "core/error.h"
#include "cpu/backend.h"

namespace fl::cpu {
namespace {

constexpr int kMaxThreads = 1024;

int cores_in_affinity() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

/// A quota reads "max" in version 2 of cgroups, and -1 in version 1, when there is none.
int cores_in_quota(const std::string& group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kMaxThreads;
  return static_cast<int>(std::clamp<int64_t>((quota + period / 2) / period, 1, kMaxThreads));
}

/// The tightest quota of the process's groups and their ancestors.
int cores_in_quotas() {
  int cores = cores_in_quota("");
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // number:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    const std::string controllers = "," + line.substr(first + 1, second - first - 1) + ",";
    if (controllers != ",," && controllers.find(",cpu,") == std::string::npos) continue;
    for (std::string group = line.substr(second + 1); group.starts_with('/'); group.erase(group.rfind('/')))
      cores = std::min(cores, cores_in_quota(group));
  }
  return cores;
}

/// Zero unless `text` is a count of threads.
int parse_count(std::string_view text) {
  int count = 0;
  const bool whole = std::from_chars(text.begin(), text.end(), count).ptr == text.end();
  return whole && count >= 1 && count <= kMaxThreads ? count : 0;
}

int default_thread_count() {
  if (const char* own = std::getenv("FUSELET_NUM_THREADS"); own && *own) {
    if (const int count = parse_count(own)) return count;
    fail(ErrorKind::Value, "FUSELET_NUM_THREADS: expected a number from 1 to ", kMaxThreads, ", got '", own,
         "'");
  }
  // Launchers and job schedulers set this one. It has forms that mean nothing to us.
  if (const char* shared = std::getenv("OMP_NUM_THREADS"); shared && parse_count(shared))
    return parse_count(shared);
  return std::min(cores_in_affinity(), cores_in_quotas());
}

std::atomic<int> chosen = 0;

}  // namespace

int thread_count() {
  if (chosen == 0) chosen = default_thread_count();
  return chosen;
}

void set_thread_count(int count) {
  require(count >= 1 && count <= kMaxThreads, "set_num_threads: expected a number from 1 to ", kMaxThreads,
          ", got ", count);
  chosen = count;
}

}  // namespace fl::cpu
