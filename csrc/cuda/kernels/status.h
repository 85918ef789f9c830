// How kernels tell one another, and the host, that a check has failed.
#pragma once

namespace fl::cuda {

/// In pinned host memory, so that the host reads it without waiting for the GPU.
struct FailureReport {
  long long kind, value, bound, serial;
  long long ready;  ///< Written last.
};

/// In device memory.
struct Status {
  FailureReport* report;
  unsigned failed;  ///< Stays set until the host has taken the report.
};

}  // namespace fl::cuda
