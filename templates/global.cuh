// Moving tiles to and from global memory. `Layout` is a Map to row-major
// indices, and a vector is a matrix of one row. Each run of `Width` elements
// must be adjacent, aligned, and all valid or all not.

#pragma once

#include "memory.cuh"
#include "registers.cuh"

namespace gdn {

/// The part of a strided array that a tile with `Columns` columns covers.
template <typename T, int Columns>
struct Window {
  T *first;
  Index rowStride, columnStride;
  int validRows, validColumns;

  /// The same, seen from the element of this row-major index. A thread's and a
  /// register's part of an index have no bit in common, so they can be applied
  /// one after the other.
  GDN_DEVICE Window from(unsigned index) const {
    return {getAddress(index), rowStride, columnStride,
            validRows - int(index / Columns),
            validColumns - int(index % Columns)};
  }
  GDN_DEVICE T *getAddress(unsigned index) const {
    return first + index / Columns * rowStride + index % Columns * columnStride;
  }
  GDN_DEVICE bool isValid(unsigned index) const {
    return (int(index / Columns) < validRows) &
           (int(index % Columns) < validColumns);
  }
};

template <int Rows, int Columns, typename T>
GDN_DEVICE Window<T, Columns> getWindow(T *array, Index offset, Index rowStride,
                                        Index columnStride, Index validRows,
                                        Index validColumns) {
  auto clamp = [](Index valid, Index size) {
    return int(max(min(valid, size), Index(0)));
  };
  return {array + offset, rowStride, columnStride, clamp(validRows, Rows),
          clamp(validColumns, Columns)};
}

template <typename Layout, int Width, typename Window, typename Visit, int... I>
GDN_DEVICE void forEachRun(const Window &window, Visit visit, Sequence<I...>) {
  Window own = window.from(Layout().ofThread);
  (visit(Constant<I * Width>(),
         own.getAddress(GDN_CONSTANT(Layout::Registers::of(I * Width))),
         own.isValid(GDN_CONSTANT(Layout::Registers::of(I * Width)))),
   ...);
}

/// Calls `visit(first register, address, valid)` for each run of this thread.
template <typename Layout, int Width, typename Window, typename Visit>
GDN_DEVICE void forEachRun(const Window &window, Visit visit) {
  forEachRun<Layout, Width>(window, visit,
                            UpTo<Layout::Registers::kSize / Width>());
}

template <typename T>
GDN_DEVICE T loadScalar(const T *array, Index offset) {
  T x;
  loadGlobalIf<sizeof(T)>(true, &x, array + offset);
  return x;
}

template <typename Layout, int Width, typename T, int Columns, int N>
GDN_DEVICE void loadGlobal(Regs<T, N> &tile, const Window<T, Columns> &window) {
  forEachRun<Layout, Width>(window, [&](auto i, T *from, bool valid) {
    loadGlobalIf<Width * sizeof(T)>(valid, tile + i.kValue, from);
  });
}

template <typename Layout, int Width, typename T, int Columns, int N>
GDN_DEVICE void storeGlobal(const Window<T, Columns> &window,
                            const Regs<T, N> &tile) {
  bool isOwner = Layout::isOwner();
  forEachRun<Layout, Width>(window, [&](auto i, T *to, bool valid) {
    storeGlobalIf<Width * sizeof(T)>(valid & isOwner, to, tile + i.kValue);
  });
}

template <typename Layout, int Columns, int N>
GDN_DEVICE void addToGlobal(const Window<float, Columns> &window,
                            const Regs<float, N> &tile) {
  forEachRun<Layout, 1>(window, [&](auto i, float *to, bool valid) {
    if (valid && Layout::isOwner())
      asm volatile("red.global.add.f32 [%0], %1;"
                   :
                   : "l"(__cvta_generic_to_global(to)), "f"(tile[i.kValue]));
  });
}

/// `Offsets` is `Layout` in bytes of `buffer`. A run that is not valid is not
/// read, and arrives as zeros.
template <typename Layout, int Width, typename Offsets, typename T, int Columns>
GDN_DEVICE void copyAsync(const Window<T, Columns> &window, Shared buffer) {
  if (!Layout::isOwner())
    return;
  Offsets offset;
  forEachRun<Layout, Width>(window, [&](auto i, T *from, bool valid) {
    Shared to =
        buffer +
        offset(GDN_CONSTANT(Offsets::Registers::of(decltype(i)::kValue)));
    copyPieceAsync<Width * sizeof(T)>(valid, to, from);
  });
}

} // namespace gdn
