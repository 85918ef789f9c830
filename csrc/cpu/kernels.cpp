#include "cpu/kernels.h"

namespace fl::cpu::FUSELET_ISA {}
