// The stand-in's "cubin" is the source itself, so that its driver can compile all of a plan's kernels at
// once.
#include <nvrtc.h>

#include <cstring>
#include <functional>
#include <string>

struct _nvrtcProgram {
  std::string source;
};

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int header_count,
                               const char* const* headers, const char* const*) {
  // The driver reads the headers from the source tree, and must know when they have changed.
  std::string digests = "//";
  for (int i = 0; i < header_count; ++i)
    digests += " " + std::to_string(std::hash<std::string>()(headers[i]));
  *program = new _nvrtcProgram{digests + "\n" + source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) { return NVRTC_SUCCESS; }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->source.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::memcpy(cubin, program->source.data(), program->source.size());
  return NVRTC_SUCCESS;
}
