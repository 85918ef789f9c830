#include "host_compiler.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>
#include <vector>

#include "core/error.h"

namespace stand_in {
namespace {

namespace fs = std::filesystem;
using fl::text;

/// Each version of the stand-in's own headers has a directory.
const fs::path& cache_directory() {
  static const fs::path directory = [] {
    size_t digest = 0;
    for (const fs::path& file : fs::directory_iterator(STAND_IN_SOURCES))
      if (file.extension() == ".h") digest ^= std::hash<std::string>()(text(std::ifstream(file).rdbuf()));
    const fs::path path = fs::path(STAND_IN_OUTPUT) / text("compiled-", std::hex, digest);
    fs::create_directories(path);
    return path;
  }();
  return directory;
}

fs::path library_of(const HostKernel& kernel, bool optimized) {
  return cache_directory() /
         text(std::hex, std::hash<std::string>()(kernel.source), optimized ? ".O2" : ".O0");
}

bool load_cached(HostKernel& kernel, bool optimized) {
  const fs::path path = library_of(kernel, optimized);
  if (!exists(path)) return false;
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) std::fprintf(stderr, "%s\n", dlerror());
  kernel.entry =
      library ? static_cast<const Entry*>(dlsym(library, (kernel.name + "_entry").c_str())) : nullptr;
  kernel.optimized = optimized;
  return kernel.entry;
}

bool compile(std::span<HostKernel* const> kernels, bool optimize) {
  const fs::path output = cache_directory() / text("partial-", getpid());
  const std::string command =
      text(HOST_COMPILER
           " -std=c++20 -shared -fPIC -pipe -w -nostdlib -fvisibility=hidden -fno-exceptions "
           "-fno-asynchronous-unwind-tables -fno-strict-aliasing -ffp-contract=off -fno-math-errno ",
           optimize ? "-O2 -march=native" : "-O0",
           " -I'" KERNEL_SOURCES "' -I'" STAND_IN_SOURCES "' -include intrinsics.h -o ", output,
           " -xc++ - -xnone '" STAND_IN_OUTPUT "/libcuda.so.1'");
  FILE* compiler = popen(command.c_str(), "w");
  if (!compiler) return false;
  std::set<std::string> written;
  for (const HostKernel* kernel : kernels) {
    if (!written.insert(kernel->name).second) continue;
    const std::string function = text("fl::cuda::of_", kernel->name, "::", kernel->name);
    const std::string code =
        text(kernel->source, "extern \"C\" __global__ const stand_in::Entry ", kernel->name,
             "_entry = stand_in::entry_of<", function, ">(", function, ");\n");
    std::fputs(code.c_str(), compiler);
  }
  if (pclose(compiler) != 0) return false;
  std::error_code another_process_was_first;
  for (const HostKernel* kernel : kernels)
    fs::create_hard_link(output, library_of(*kernel, optimize), another_process_was_first);
  fs::remove(output);
  return true;
}

}  // namespace

bool load_kernels(std::span<HostKernel* const> kernels, bool optimize) {
  std::vector<HostKernel*> missing;
  for (HostKernel* kernel : kernels)
    if (!load_cached(*kernel, true) && (optimize || !load_cached(*kernel, false))) missing.push_back(kernel);
  if (missing.empty()) return true;
  return compile(missing, optimize) &&
         std::ranges::all_of(missing, [&](HostKernel* kernel) { return load_cached(*kernel, optimize); });
}

}  // namespace stand_in
