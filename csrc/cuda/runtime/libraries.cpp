#include "cuda/runtime/libraries.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "core/error.h"

namespace fl::cuda {
namespace {

struct Entry {
  const char* file;
  const char* remedy;
  /// Starts the name of a neighbouring file that the library opens without knowing its own directory.
  const char* companion = nullptr;
  void* handle = nullptr;
};

std::mutex mutex;
std::vector<std::string> search_directories;
Entry entries[] = {
    {"libcuda.so.1", "CUDA needs an NVIDIA GPU and its driver, version 580 or later"},
    {"libnvrtc.so.13", "install it with `pip install 'nvidia-cuda-nvrtc>=13,<14'`",
     "libnvrtc-builtins.so.13"},
    {"libcublasLt.so.13", "install it with `pip install 'nvidia-cublas>=13,<14'`"},
    {"libcudnn.so.9", "install it with `pip install 'nvidia-cudnn-cu13>=9.19,<10'`"},
};

void* open(const Entry& entry) {
  // Two copies of one library in a process, ours and PyTorch's, would mix up their sub-libraries.
  if (void* loaded = dlopen(entry.file, RTLD_LAZY | RTLD_NOLOAD)) return loaded;
  std::filesystem::path path = entry.file;
  std::vector<std::string> directories = search_directories;
  if (const char* first = std::getenv("FUSELET_CUDA_PATH")) directories.insert(directories.begin(), first);
  for (const std::filesystem::path directory : directories) {
    if (!exists(directory / entry.file)) continue;
    path = directory / entry.file;
    for (const auto& neighbour : std::filesystem::directory_iterator(directory))
      if (entry.companion && neighbour.path().filename().string().starts_with(entry.companion))
        dlopen(neighbour.path().c_str(), RTLD_LAZY);
    break;
  }
  void* handle = dlopen(path.c_str(), RTLD_LAZY);
  if (!handle) fail(ErrorKind::Runtime, "cannot load ", entry.file, ": ", entry.remedy, " (", dlerror(), ")");
  return handle;
}

}  // namespace

void set_library_directories(std::vector<std::string> directories) {
  const std::lock_guard lock(mutex);
  search_directories = std::move(directories);
}

void* find_symbol(Library library, const char* name) {
  const std::lock_guard lock(mutex);
  Entry& entry = entries[static_cast<int>(library)];
  if (!entry.handle) entry.handle = open(entry);
  void* symbol = dlsym(entry.handle, name);
  require(symbol, entry.file, " is too old, for it lacks ", name, ": ", entry.remedy);
  return symbol;
}

}  // namespace fl::cuda
