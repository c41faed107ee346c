// Moving tiles between registers and shared memory. `Offsets` is a Map to bytes
// from the start of a buffer. Whole warps must call these.

#pragma once

#include "memory.cuh"
#include "registers.cuh"

namespace gdn {

template <int SlotBytes>
GDN_DEVICE Shared getSlot(Shared ring, Index slot) {
  return ring + int(slot) * SlotBytes;
}

/// Each thread moves runs of `Width` adjacent elements.
template <typename T, int Width, typename Offsets>
struct Vectors {
  using Layout = Offsets;
  enum : int { kWidth = Width };

  static GDN_DEVICE void read(T *to, Shared from) {
    loadShared<Width * sizeof(T)>(to, from);
  }
  static GDN_DEVICE void write(Shared to, const T *from) {
    storeShared<Width * sizeof(T)>(to, from);
  }
};

/// A warp moves four 8x8 matrices of 16-bit elements. Here a thread's offset is
/// that of the row for which it gives the address. Writing takes sm_90.
template <typename T, bool Transposed, typename Offsets>
struct Matrices {
  using Layout = Offsets;
  enum : int { kWidth = 8 };

#define GDN_LOAD_MATRICES(form)                                                \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form                            \
               ".shared.b16 {%0, %1, %2, %3}, [%4];"                           \
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])                \
               : "r"(from))
#define GDN_STORE_MATRICES(form)                                               \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" form                            \
               ".shared.b16 [%4], {%0, %1, %2, %3};"                           \
               :                                                               \
               : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(to))

  static GDN_DEVICE void read(T *to, Shared from) {
    unsigned *x = asPairs(to);
    if constexpr (Transposed)
      GDN_LOAD_MATRICES(".trans");
    else
      GDN_LOAD_MATRICES("");
  }
  static GDN_DEVICE void write(Shared to, const T *from) {
    const unsigned *x = asPairs(from);
    if constexpr (Transposed)
      GDN_STORE_MATRICES(".trans");
    else
      GDN_STORE_MATRICES("");
  }

#undef GDN_LOAD_MATRICES
#undef GDN_STORE_MATRICES
};

/// Reads one piece for each I. `first` is `Registers::of` the first register,
/// whose number is a multiple of how many are read.
template <typename Access, typename T, int... I>
GDN_DEVICE void readPieces(T *tile, Shared buffer,
                           typename Access::Layout offset, int first,
                           Sequence<I...>) {
  using Registers = typename Access::Layout::Registers;
  constexpr int kWidth = Access::kWidth;
  (Access::read(tile + I * kWidth,
                buffer +
                    offset(first ^ GDN_CONSTANT(Registers::of(I * kWidth)))),
   ...);
}

/// `Access` is Vectors or Matrices.
template <typename Access, typename T, int N>
GDN_DEVICE void readShared(Regs<T, N> &tile, Shared buffer) {
  readPieces<Access>(tile, buffer, {}, 0, UpTo<N / Access::kWidth>());
}

/// Reads the run that starts at the index `ofThread + OfRegister` of a slice.
template <int Width, int Rows, int Columns, typename Offsets, int OfRegister,
          typename T>
GDN_DEVICE void readRun(T *run, Shared buffer, unsigned ofThread, Index first,
                        Index valid) {
  int row = ofThread / Columns + OfRegister / Columns;
  bool exists = row < valid && toUnsigned(row + first) < Rows;
  int from = int(row + first) % unsigned(Rows) * Columns + ofThread % Columns;
  loadShared<Width * sizeof(T)>(
      run, buffer + (Offsets::of(from) ^
                     GDN_CONSTANT(Offsets::of(OfRegister % Columns))));
#pragma unroll
  for (int i = 0; i < Width; ++i)
    run[i] = choose(exists, run[i], T{});
}

template <typename Layout, int Width, int Rows, int Columns, typename Offsets,
          typename T, int... I>
GDN_DEVICE void readRows(T *tile, Shared buffer, Index first, Index valid,
                         Sequence<I...>) {
  Layout index;
  (readRun<Width, Rows, Columns, Offsets, Layout::Registers::of(I * Width)>(
       tile + I * Width, buffer, index.ofThread, first, valid),
   ...);
}

/// Row i of `tile` is row `first + i` of a Rows x Columns matrix, if it has one
/// and i is below `valid`, and else zero. `Layout` gives indices, and `Offsets`
/// their bytes.
template <typename Layout, int Width, int Rows, int Columns, typename Offsets,
          typename T, int N>
GDN_DEVICE void readRows(Regs<T, N> &tile, Shared buffer, Index first,
                         Index valid) {
  readRows<Layout, Width, Rows, Columns, Offsets>(tile, buffer, first, valid,
                                                  UpTo<N / Width>());
}

template <typename Access, typename T, int... I>
GDN_DEVICE void writePieces(const T *tile, Shared buffer, Sequence<I...>) {
  using Registers = typename Access::Layout::Registers;
  constexpr int kWidth = Access::kWidth;
  typename Access::Layout offset;
  (Access::write(buffer + offset(GDN_CONSTANT(Registers::of(I * kWidth))),
                 tile + I * kWidth),
   ...);
}

template <typename Access, typename T, int N>
GDN_DEVICE void writeShared(const Regs<T, N> &tile, Shared buffer) {
  if (Access::Layout::isOwner())
    writePieces<Access>(tile, buffer, UpTo<N / Access::kWidth>());
}

} // namespace gdn
