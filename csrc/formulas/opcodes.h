// The table of elementwise operations. Headers in this folder include no standard header, because NVRTC
// compiles them too.
#pragma once

// X(Name, formula, operand count, cost, operand types)
//
// The cost is in units of one addition and steers recomputation. Operand types: Any, Number (not bool),
// Floating, Bits (bool and integers). All operands have one type, which is also the result's, except that
// comparisons give bool and the first operand of Where is bool. Results match PyTorch's, NaN included.
// Integer arithmetic wraps and never traps: division by zero gives zero, and ops guard it with a check.
// clang-format off
#define FUSELET_FORMULAS(X)                    \
  X(Neg,       neg,        1,  1, Number)      \
  X(Abs,       abs,        1,  1, Number)      \
  X(Sign,      sign,       1,  2, Number)      \
  X(Relu,      relu,       1,  1, Number)      \
  X(Floor,     floor,      1,  1, Floating)    \
  X(Ceil,      ceil,       1,  1, Floating)    \
  X(Round,     round,      1,  1, Floating)    \
  X(Trunc,     trunc,      1,  1, Floating)    \
  X(Sqrt,      sqrt,       1,  4, Floating)    \
  X(Rsqrt,     rsqrt,      1,  6, Floating)    \
  X(Exp,       exp,        1, 10, Floating)    \
  X(Expm1,     expm1,      1, 12, Floating)    \
  X(Log,       log,        1, 12, Floating)    \
  X(Log1p,     log1p,      1, 14, Floating)    \
  X(Sin,       sin,        1, 16, Floating)    \
  X(Cos,       cos,        1, 16, Floating)    \
  X(Tanh,      tanh,       1, 12, Floating)    \
  X(Sigmoid,   sigmoid,    1, 12, Floating)    \
  X(Erf,       erf,        1, 16, Floating)    \
  X(Not,       bit_not,    1,  1, Bits)        \
  X(Add,       add,        2,  1, Number)      \
  X(Sub,       sub,        2,  1, Number)      \
  X(Mul,       mul,        2,  1, Number)      \
  X(Div,       div,        2,  3, Floating)    \
  X(FloorDiv,  floor_div,  2, 16, Number)      \
  X(Remainder, remainder,  2, 16, Number)      \
  X(Pow,       pow,        2, 30, Number)      \
  X(Atan2,     atan2,      2, 30, Floating)    \
  X(Maximum,   maximum,    2,  1, Number)      \
  X(Minimum,   minimum,    2,  1, Number)      \
  X(Gate,      gate,       2,  1, Floating)    /* gate(g, y) = y <= 0 ? 0 : g, the gradient of ReLU */ \
  X(And,       bit_and,    2,  1, Bits)        \
  X(Or,        bit_or,     2,  1, Bits)        \
  X(Xor,       bit_xor,    2,  1, Bits)        \
  X(Equal,     equal,      2,  1, Any)         \
  X(NotEqual,  not_equal,  2,  1, Any)         \
  X(Less,      less,       2,  1, Any)         \
  X(LessEqual, less_equal, 2,  1, Any)         \
  X(MulAdd,    mul_add,    3,  1, Floating)    /* a * b + c, rounded once where the hardware can */ \
  X(Where,     where,      3,  1, Any)
// clang-format on
