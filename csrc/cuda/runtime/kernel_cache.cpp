#include "cuda/runtime/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "cuda/runtime/driver.h"

namespace fl::cuda {
namespace {

std::vector<Binary> compile_all(std::span<const KernelSource* const> sources, int architecture) {
  std::vector<Binary> binaries(sources.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i; (i = next++) < sources.size();) binaries[i] = compile(*sources[i], architecture);
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(sources.size(), std::thread::hardware_concurrency()); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return binaries;
}

}  // namespace

LoadedKernel::LoadedKernel(const std::string& name, const std::string& cubin, int shared_bytes)
    : module_(nullptr, FUSELET_IMPORT(Driver, cuModuleUnload)) {
  CUmodule module;
  FUSELET_DRIVER(cuModuleLoadData, &module, cubin.c_str());
  module_.reset(module);
  FUSELET_DRIVER(cuModuleGetFunction, &function_, module, name.c_str());
  int static_bytes;
  FUSELET_DRIVER(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_);
  FUSELET_DRIVER(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 shared_bytes - static_bytes);
}

std::vector<std::shared_ptr<LoadedKernel>> KernelCache::get(std::span<const KernelSource> sources) {
  std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<const KernelSource*> missing;
  for (const KernelSource& source : sources)
    if (loaded_.try_emplace(source.name).second) missing.push_back(&source);

  const std::vector<Binary> binaries = compile_all(missing, device_.architecture);
  std::vector<std::shared_ptr<LoadedKernel>> fresh, kernels;
  for (size_t i = 0; i < missing.size(); ++i) {
    fresh.push_back(
        std::make_shared<LoadedKernel>(missing[i]->name, binaries[i].cubin, device_.shared_bytes));
    loaded_[missing[i]->name] = fresh.back();
    compilations_ += !binaries[i].was_cached;
  }
  for (const KernelSource& source : sources) kernels.push_back(loaded_[source.name].lock());
  return kernels;
}

}  // namespace fl::cuda
