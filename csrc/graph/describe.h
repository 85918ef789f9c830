#pragma once

#include <string>

#include "formulas/recurrent.h"
#include "formulas/scan.h"
#include "graph/plan.h"

namespace fl {

const char* name_of(Opcode opcode);
const char* name_of(Reduction reduction);
const char* name_of(Routine routine);
const char* name_of(ScanKind kind);
const char* name_of(Cell cell);

/// One line: the kind of step, its sizes, and what is fused into it.
std::string describe(const Step& step);
/// A line for each step, with the slots that it reads and writes.
std::string describe(const Plan& plan);

}  // namespace fl
