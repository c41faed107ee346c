// Moving tiles to and from global memory. `Layout` is a Map to row-major
// indices, and a vector is a matrix of one row. Each run of `Width` elements
// must be adjacent, aligned, and all valid or all not.

#pragma once

#include "shared.cuh"

namespace gdn {

/// The part of a strided array that a tile of Rows x Columns covers.
template <typename T, int Rows, int Columns>
struct Window {
  T *first;
  Index rowStride, columnStride;
  Index validRows, validColumns;

  /// Calls `visit(register, address, valid)` for each run of this thread.
  template <typename Layout, int Width, typename Visit>
  __forceinline__ void forEachRun(Visit visit) const {
    auto clamp = [](Index valid, int size) {
      return int(valid < 0 ? 0 : (valid > size ? size : valid));
    };
    // A thread's and a register's part of an index have no bit in common.
    unsigned own = Layout::ofThread();
    int ownRow = own / Columns, ownColumn = own % Columns;
    T *start = first + ownRow * rowStride + ownColumn * columnStride;
    int rows = clamp(validRows, Rows) - ownRow;
    int columns = clamp(validColumns, Columns) - ownColumn;
#pragma unroll
    for (int i = 0; i < Layout::kSize; i += Width) {
      int index = Layout::Registers::at(i);
      int row = index / Columns, column = index % Columns;
      visit(i, start + row * rowStride + column * columnStride,
            row < rows && column < columns);
    }
  }
};

template <int Rows, int Columns, typename T>
__forceinline__ Window<T, Rows, Columns>
getWindow(T *array, Index offset, Index rowStride, Index columnStride,
          Index validRows, Index validColumns) {
  return {array + offset, rowStride, columnStride, validRows, validColumns};
}

template <typename T>
__forceinline__ T loadScalar(const T *array, Index offset) {
  return array[offset];
}

template <typename Layout, int Width, typename T, int Rows, int Columns>
__forceinline__ auto loadGlobal(const Window<T, Rows, Columns> &window) {
  Regs<T, Layout::kSize> result;
  window.template forEachRun<Layout, Width>([&](int i, T *from, bool valid) {
    Regs<T, Width> piece{};
    if (valid)
      piece = *reinterpret_cast<const Regs<T, Width> *>(from);
    setPiece(result, i, piece);
  });
  return result;
}

template <typename Layout, int Width, typename T, int Rows, int Columns, int N>
__forceinline__ void storeGlobal(const Window<T, Rows, Columns> &window,
                                 const Regs<T, N> &tile) {
  window.template forEachRun<Layout, Width>([&](int i, T *to, bool valid) {
    if (valid && Layout::isOwner())
      *reinterpret_cast<Regs<T, Width> *>(to) = getPiece<Width>(tile, i);
  });
}

template <typename Layout, int Rows, int Columns, int N>
__forceinline__ void addToGlobal(const Window<float, Rows, Columns> &window,
                                 const Regs<float, N> &tile) {
  window.template forEachRun<Layout, 1>([&](int i, float *to, bool valid) {
    if (valid && Layout::isOwner())
      asm volatile(
          "red.global.add.f32 [%0], %1;" ::"l"(__cvta_generic_to_global(to)),
          "f"(tile.get(i))
          : "memory");
  });
}

/// `Offsets` is `Layout` in bytes of `buffer`. A run that is not valid is not
/// read, and arrives as zeros.
template <typename Layout, int Width, typename Offsets, typename T, int Rows,
          int Columns>
__forceinline__ void copyAsync(const Window<T, Rows, Columns> &window,
                               Shared buffer) {
  constexpr int kBytes = Width * sizeof(T);
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16, "no such cp.async");
  if (!Layout::isOwner())
    return;
  window.template forEachRun<Layout, Width>([&](int i, T *from, bool valid) {
    unsigned to = (buffer + Offsets::at(i)).getAddress();
    auto source = __cvta_generic_to_global(from);
    int bytes = valid ? kBytes : 0;
    // Only whole 16 bytes may pass by the L1 cache.
    if constexpr (kBytes == 16)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                   "l"(source), "r"(bytes)
                   : "memory");
    else
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to),
                   "l"(source), "n"(kBytes), "r"(bytes)
                   : "memory");
  });
}

} // namespace gdn
