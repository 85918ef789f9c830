// The few functions that each device supplies in its own way. Every formula is built from them.
#pragma once

#include "formulas/geometry.h"

#ifdef __CUDACC__
#define FUSELET_LIBM(name) ::name
#else
#define FUSELET_LIBM(name) __builtin_##name
#endif

// clang-format off
#define FUSELET_UNARY_PRIMITIVES(X) \
  X(fabs) X(floor) X(ceil) X(rint) X(trunc) X(sqrt) X(exp) X(expm1) X(log) X(log1p) X(sin) X(cos) X(tanh) X(erf)
#define FUSELET_BINARY_PRIMITIVES(X) X(fmod) X(copysign) X(pow) X(atan2)
// clang-format on

namespace fl::formulas {

/// The C library's functions, for `float` and `double`. The CPU back end specializes this for its vectors.
template <class T>
struct Math {
#define FUSELET_PRIMITIVE(name)        \
  FUSELET_FORMULA static T name(T x) { \
    if constexpr (sizeof(T) == 4)      \
      return FUSELET_LIBM(name##f)(x); \
    else                               \
      return FUSELET_LIBM(name)(x);    \
  }
  FUSELET_UNARY_PRIMITIVES(FUSELET_PRIMITIVE)
#undef FUSELET_PRIMITIVE

#define FUSELET_PRIMITIVE(name)             \
  FUSELET_FORMULA static T name(T x, T y) { \
    if constexpr (sizeof(T) == 4)           \
      return FUSELET_LIBM(name##f)(x, y);   \
    else                                    \
      return FUSELET_LIBM(name)(x, y);      \
  }
  FUSELET_BINARY_PRIMITIVES(FUSELET_PRIMITIVE)
#undef FUSELET_PRIMITIVE
};

}  // namespace fl::formulas
