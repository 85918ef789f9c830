#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/backend.h"
#include "graph/profile.h"

namespace fl::cpu {

std::unique_ptr<Backend> make_backend(Profiler* profiler = nullptr);

int thread_count();
void set_thread_count(int count);

/// The instruction sets that this build has and this processor runs, narrowest first.
std::vector<std::string> instruction_sets();
/// The one in use: the widest, unless `FUSELET_ISA` or `set_instruction_set` names another.
std::string instruction_set();
void set_instruction_set(const std::string& name);

}  // namespace fl::cpu
