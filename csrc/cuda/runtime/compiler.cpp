#include "cuda/runtime/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/headers.h"
#include "cuda/runtime/libraries.h"

#define FUSELET_NVRTC(function, ...) check(FUSELET_IMPORT(Nvrtc, function)(__VA_ARGS__), #function)

namespace fl::cuda {
namespace {

void check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS)
    fail(ErrorKind::Runtime, call, " failed: ", FUSELET_IMPORT(Nvrtc, nvrtcGetErrorString)(result));
}

/// Adds the headers that `code` includes, directly or not.
void collect_headers(std::string_view code, std::vector<const Header*>& found) {
  constexpr std::string_view kDirective = "#include \"";
  for (size_t at; (at = code.find(kDirective)) != code.npos;) {
    code.remove_prefix(at + kDirective.size());
    const std::string_view name = code.substr(0, code.find('"'));
    for (const Header& header : embedded_headers()) {
      if (header.name != name || std::ranges::count(found, &header)) continue;
      found.push_back(&header);
      collect_headers(header.source, found);
    }
  }
}

std::string run_nvrtc(const KernelSource& source, std::span<const Header* const> headers,
                      std::span<const char* const> options) {
  std::vector<const char*> names, sources;
  for (const Header* header : headers) {
    names.push_back(header->name);
    sources.push_back(header->source);
  }
  nvrtcProgram program;
  FUSELET_NVRTC(nvrtcCreateProgram, &program, source.code.c_str(), source.name.c_str(), names.size(),
                sources.data(), names.data());
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, FUSELET_IMPORT(Nvrtc, nvrtcDestroyProgram));
  size_t size;
  if (FUSELET_IMPORT(Nvrtc, nvrtcCompileProgram)(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    FUSELET_NVRTC(nvrtcGetProgramLogSize, program, &size);
    std::string log(size, '\0');
    FUSELET_NVRTC(nvrtcGetProgramLog, program, log.data());
    fail(ErrorKind::Runtime, "NVRTC cannot compile ", source.name, ": ", log.c_str());
  }
  FUSELET_NVRTC(nvrtcGetCUBINSize, program, &size);
  std::string cubin(size, '\0');
  FUSELET_NVRTC(nvrtcGetCUBIN, program, cubin.data());
  return cubin;
}

}  // namespace

KernelSource::KernelSource(const Kernel& kernel, size_t operand_count) : contracts(kernel.contracts) {
  const std::string attributes = text("__launch_bounds__(", kernel.threads, ", ", kernel.min_blocks, ")");
  const size_t hash = std::hash<std::string>()(
      text(kernel.header, kernel.function, attributes, kernel.definitions, contracts, operand_count));
  name = text(kernel.function.substr(0, kernel.function.find('<')), '_', std::hex, hash);

  std::ostringstream out;
  out << "#include \"" << kernel.header << "\"\nnamespace fl::cuda::of_" << name << " {\n"
      << kernel.definitions << "\nextern \"C\" __global__ void " << attributes << ' ' << name
      << "(Parameters<" << operand_count << "> parameters) {\n";
  for (size_t i = 0; i < operand_count; ++i)
    out << "  const Word word" << i << " = parameters.items[" << i << "].get();\n";
  out << "  await_predecessors();\n  " << (kernel.lets_successors_start ? "let_successors_start();\n  " : "")
      << kernel.function << '(';
  for (size_t i = 0; i < operand_count; ++i) out << (i ? ", word" : "word") << i;
  out << ");\n}\n}\n";
  code = out.str();
}

Binary compile(const KernelSource& source, int architecture) {
  // Warpgroup instructions exist on sm_90a alone.
  const std::string target = text("-arch=sm_", architecture, architecture == 90 ? "a" : "");
  const char* const options[] = {target.c_str(), "-std=c++20", "-default-device", "-minimal",
                                 source.contracts ? "-fmad=true" : "-fmad=false"};
  std::vector<const Header*> headers;
  collect_headers(source.code, headers);

  int major, minor;
  FUSELET_NVRTC(nvrtcVersion, &major, &minor);
  std::ostringstream key;
  key << "// NVRTC " << major << '.' << minor;
  for (const char* option : options) key << ' ' << option;
  for (const Header* header : headers) key << ' ' << std::hash<std::string_view>()(header->source);
  key << '\n' << source.code;

  if (std::optional<std::string> cached = read_cached(key.str())) return {std::move(*cached), true};
  std::string cubin = run_nvrtc(source, headers, options);
  write_cached(key.str(), cubin);
  return {std::move(cubin), false};
}

}  // namespace fl::cuda
