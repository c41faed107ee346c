// Moving tiles between registers and shared memory. `Offsets` is a Map to bytes
// from the start of a buffer. Whole warps must call these.

#pragma once

#include "registers.cuh"

extern __shared__ __align__(128) char gdnSharedMemory[];

namespace gdn {

/// A place in the block's shared memory.
struct Shared {
  int offset;

  __forceinline__ Shared operator+(int bytes) const { return {offset + bytes}; }
  template <typename T>
  __forceinline__ T &as() const {
    return *reinterpret_cast<T *>(gdnSharedMemory + offset);
  }
  __forceinline__ unsigned getAddress() const {
    return unsigned(__cvta_generic_to_shared(gdnSharedMemory)) + offset;
  }
};

template <int SlotBytes>
__forceinline__ Shared getSlot(Shared ring, Index slot) {
  return ring + int(slot) * SlotBytes;
}

/// Each thread moves runs of `Width` adjacent elements.
template <typename T, int Width, typename Offsets>
struct Vectors {
  using Element = T;
  using Layout = Offsets;
  static constexpr int kWidth = Width;

  static __forceinline__ Regs<T, Width> read(Shared place) {
    return place.as<Regs<T, Width>>();
  }
  static __forceinline__ void write(Shared place, const Regs<T, Width> &x) {
    place.as<Regs<T, Width>>() = x;
  }
};

/// A warp moves four 8x8 matrices of 16-bit elements. Here a thread's offset is
/// that of the row for which it gives the address. Writing takes sm_90.
template <typename T, bool Transposed, typename Offsets>
struct Matrices {
  static_assert(kIsHalf<T>, "T must be a 16-bit float");
  using Element = T;
  using Layout = Offsets;
  static constexpr int kWidth = 8;

#define GDN_LOAD_MATRICES(form)                                                \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form                            \
               ".shared.b16 {%0, %1, %2, %3}, [%4];"                           \
               : "=r"(x.pairs[0]), "=r"(x.pairs[1]), "=r"(x.pairs[2]),         \
                 "=r"(x.pairs[3])                                              \
               : "r"(place.getAddress())                                       \
               : "memory")
#define GDN_STORE_MATRICES(form)                                               \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" form                            \
               ".shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(x.pairs[0]),        \
               "r"(x.pairs[1]), "r"(x.pairs[2]), "r"(x.pairs[3]),              \
               "r"(place.getAddress())                                         \
               : "memory")

  static __forceinline__ Regs<T, 8> read(Shared place) {
    Regs<T, 8> x;
    if constexpr (Transposed)
      GDN_LOAD_MATRICES(".trans");
    else
      GDN_LOAD_MATRICES("");
    return x;
  }
  static __forceinline__ void write(Shared place, const Regs<T, 8> &x) {
    if constexpr (Transposed)
      GDN_STORE_MATRICES(".trans");
    else
      GDN_STORE_MATRICES("");
  }

#undef GDN_LOAD_MATRICES
#undef GDN_STORE_MATRICES
};

/// Reads `N` registers from `first` on; by default all. `Access` is Vectors or
/// Matrices.
template <typename Access, int N = Access::Layout::kSize>
__forceinline__ auto readShared(Shared buffer, int first = 0) {
  Regs<typename Access::Element, N> result;
#pragma unroll
  for (int i = 0; i < N; i += Access::kWidth)
    setPiece(result, i, Access::read(buffer + Access::Layout::at(first + i)));
  return result;
}

template <typename Access, typename T, int N>
__forceinline__ void writeShared(const Regs<T, N> &tile, Shared buffer) {
  if (!Access::Layout::isOwner())
    return;
#pragma unroll
  for (int i = 0; i < N; i += Access::kWidth)
    Access::write(buffer + Access::Layout::at(i),
                  getPiece<Access::kWidth>(tile, i));
}

} // namespace gdn
