#pragma once

#include "graph/plan.h"

namespace fl::cpu {

/// Has each small recurrent layer project its own inputs, so that the terms of its gates never reach memory.
void absorb_projections(Plan& plan, int threads);

}  // namespace fl::cpu
