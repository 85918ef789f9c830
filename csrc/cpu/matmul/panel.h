// What products and convolutions share about their panels, which are as wide as a register tile.
#pragma once

#include "cpu/kernel.h"
#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

/// The depth at which the right factor stays in L1. It also bounds the error of a sum held in a register.
inline constexpr int64_t kPanelDepth = kVectorBytes == 64 ? 128 : 256;

/// A typical size among processors with this instruction set.
inline constexpr int64_t kLevel2Bytes = kVectorBytes == 32 ? 512 << 10 : 1 << 20;

/// Elements to leave unused between the scratch memory of two threads. Prefetchers follow a long stride far
/// past the end of a loop, and would take lines that the next thread is writing.
template <class T>
inline constexpr int64_t kThreadGap = (256 << 10) / sizeof(T);

/// The distance between rows in scratch memory: whole cache lines, which spread over all the cache's sets.
template <class T>
constexpr int64_t pitch_of(int64_t size) {
  const int64_t lines = ceil_div(size * int64_t{sizeof(T)}, kCacheLine);
  return (lines | 1) * kCacheLine / sizeof(T);
}

/// The estimated cycles for each row and step in depth of a product, over all of its panels.
template <class T>
constexpr double cycles_per_step(int64_t columns) {
  // A lone vector is bound by loads.
  return columns <= kLanes<T> ? 0.65 : 0.5 * ceil_div(columns, kLanes<T>);
}

/// to[r * to_step + j] = from[r * row_step + j * column_step], where one of the steps is 1. Zeros fill each
/// row up to a whole vector.
template <class T>
void pack(const T* from, int64_t row_step, int64_t column_step, int64_t rows, int64_t columns, T* to,
          int64_t to_step);

/// Sums `parts` dense arrays of `size` elements in double precision, and adds a bias that repeats every
/// `columns` elements.
template <class T>
void sum_parts(int threads, const T* partial, int64_t parts, int64_t size, T* out, const T* bias = nullptr,
               int64_t columns = 1, bool relu = false);

}  // namespace fl::cpu::FUSELET_ISA
