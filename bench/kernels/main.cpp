// Checks each CPU kernel against a plain formula, and then times it beside the machine's limit.
#include <cstdio>
#include <regex>

#include "cpu/backend.h"
#include "machine.h"
#include "trial.h"

namespace fl::bench {
namespace {

constexpr const char* kUsage =
    R"(usage: bench_kernels [--check] [--isa NAME] [--threads N] [--seconds S] [PATTERN]

Times the cases whose names match PATTERN, a regular expression. With --check it only verifies results, on
awkward sizes, for each instruction set and several thread counts.
)";

struct Options {
  bool check = false;
  std::vector<std::string> instruction_sets;
  std::vector<int> thread_counts;
  double seconds = 0.1;
  std::regex pattern{""};
};

Options parse(int count, char** words) {
  Options options;
  for (int i = 1; i < count; ++i) {
    const std::string word = words[i];
    const bool has_value = i + 1 < count;
    if (word == "--check")
      options.check = true;
    else if (word == "--isa" && has_value)
      options.instruction_sets.push_back(words[++i]);
    else if (word == "--threads" && has_value)
      options.thread_counts.push_back(std::stoi(words[++i]));
    else if (word == "--seconds" && has_value)
      options.seconds = std::stod(words[++i]);
    else if (!word.starts_with("-"))
      options.pattern = word;
    else
      throw std::invalid_argument(kUsage);
  }
  if (options.instruction_sets.empty())
    options.instruction_sets = options.check ? cpu::instruction_sets() : std::vector{cpu::instruction_set()};
  if (options.thread_counts.empty())
    options.thread_counts = options.check ? std::vector{1, 5} : std::vector{cpu::thread_count()};
  return options;
}

void report_speed(Trial& trial, const Options& options, double flops_limit) {
  const double seconds = median_seconds(options.seconds, [&] { trial.run(); });
  const double rate = (trial.flops > 0 ? trial.flops : trial.bytes()) / seconds;
  const double limit = trial.flops > 0 ? flops_limit : peak_bandwidth(trial.bytes());
  std::printf("%10.1f us %7.1f %-7s %4.0f%%", seconds * 1e6, rate / 1e9, trial.flops > 0 ? "GFLOP/s" : "GB/s",
              100 * rate / limit);
}

/// Returns whether there were cases and all of them passed.
bool run_cases(const std::vector<Case>& cases, const Options& options) {
  const auto backend = cpu::make_backend();
  const double flops_limit = options.check ? 0 : peak_flops();
  std::printf("%s, %d threads", cpu::instruction_set().c_str(), cpu::thread_count());
  options.check ? std::puts("") : std::printf(", limit %.0f GFLOP/s\n", flops_limit / 1e9);
  int tried = 0, failed = 0;
  for (const Case& each : cases) {
    if (!std::regex_search(each.name, options.pattern)) continue;
    Trial trial(*backend);
    each.set_up(trial);
    trial.run();
    const double error = trial.error();
    const bool passed = error <= trial.tolerance;
    ++tried;
    failed += !passed;
    if (passed && options.check) continue;
    std::printf("%-44s", each.name.c_str());
    if (passed) report_speed(trial, options, flops_limit);
    std::printf("  error %.0e%s\n", error, passed ? "" : "  FAILED");
    std::fflush(stdout);
  }
  std::printf("%d of %d cases passed\n", tried - failed, tried);
  return tried > 0 && failed == 0;
}

}  // namespace
}  // namespace fl::bench

int main(int count, char** words) try {
  using namespace fl::bench;
  const Options options = parse(count, words);
  Cases cases;
  add_matmul_cases(cases);
  add_conv_cases(cases);
  add_map_cases(cases);
  add_gibbs_cases(cases);
  add_other_cases(cases);
  bool passed = true;
  for (const std::string& instruction_set : options.instruction_sets) {
    for (int threads : options.thread_counts) {
      fl::cpu::set_instruction_set(instruction_set);
      fl::cpu::set_thread_count(threads);
      passed &= run_cases(options.check ? cases.awkward : cases.timed, options);
    }
  }
  return passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
