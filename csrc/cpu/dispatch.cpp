#include "cpu/dispatch.h"

#include <atomic>
#include <cstdlib>

#include "core/error.h"
#include "cpu/backend.h"

namespace fl::cpu {

// clang-format off
namespace baseline { extern const KernelSet kKernelSet; }
namespace avx2 { extern const KernelSet kKernelSet; }
namespace avx512 { extern const KernelSet kKernelSet; }
namespace neon { extern const KernelSet kKernelSet; }
// clang-format on

namespace {

struct Build {
  const char* name;
  const KernelSet* kernels;
};

std::vector<Build> find_usable_builds() {
  std::vector<Build> builds;
#ifdef FUSELET_HAS_NEON
  builds.push_back({"neon", &neon::kKernelSet});
#endif
#ifdef FUSELET_HAS_BASELINE
  builds.push_back({"baseline", &baseline::kKernelSet});
#endif
#ifdef FUSELET_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
    builds.push_back({"avx2", &avx2::kKernelSet});
#endif
#ifdef FUSELET_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
    builds.push_back({"avx512", &avx512::kKernelSet});
#endif
  require(!builds.empty(), "cpu: this build has no kernels for this processor; build without FUSELET_ISAS");
  return builds;
}

const std::vector<Build>& usable_builds() {
  static const auto* builds = new std::vector(find_usable_builds());  // Stays usable while the process exits.
  return *builds;
}

int find_build(const std::string& name, const char* source) {
  std::string names;
  for (int i = 0; i < usable_builds().size(); ++i) {
    if (name == usable_builds()[i].name) return i;
    names += text(i ? ", " : "", usable_builds()[i].name);
  }
  fail(ErrorKind::Value, source, ": '", name,
       "' is not an instruction set of this processor and build; choose from ", names);
}

std::atomic<int> chosen = -1;

}  // namespace

int instruction_set_index() {
  if (chosen < 0) {
    const char* forced = std::getenv("FUSELET_ISA");
    chosen = forced && *forced ? find_build(forced, "FUSELET_ISA") : usable_builds().size() - 1;
  }
  return chosen;
}

const KernelSet& kernel_set() { return *usable_builds()[instruction_set_index()].kernels; }

std::string instruction_set() { return usable_builds()[instruction_set_index()].name; }

void set_instruction_set(const std::string& name) { chosen = find_build(name, "set_instruction_set"); }

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : usable_builds()) names.push_back(build.name);
  return names;
}

}  // namespace fl::cpu
