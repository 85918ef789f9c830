// NVIDIA's libraries are opened on first use, so the module links against none of them.
#pragma once

#include <string>
#include <vector>

namespace fl::cuda {

enum class Library { Driver, Nvrtc, CublasLt, Cudnn };

/// Where to look, after `FUSELET_CUDA_PATH` and before the system's search path. A copy that the process
/// already has wins.
void set_library_directories(std::vector<std::string> directories);

/// Throws an error that says what to install if the library or the symbol is missing.
void* find_symbol(Library library, const char* name);

}  // namespace fl::cuda

#define FUSELET_SYMBOL_NAME(function) #function

/// The function, with the type and the versioned name that NVIDIA's header gives it:
/// `FUSELET_IMPORT(Cudnn, cudnnCreate)(&handle)`.
#define FUSELET_IMPORT(library, function)                                                      \
  ([] {                                                                                        \
    static const auto address = reinterpret_cast<decltype(&function)>(                         \
        ::fl::cuda::find_symbol(::fl::cuda::Library::library, FUSELET_SYMBOL_NAME(function))); \
    return address;                                                                            \
  }())
