// One thread's share of a tile, and where its elements belong.
//
// Every loop in these headers is unrolled, so that all register numbers are
// constants and no array reaches memory.

#pragma once

#include "numeric.cuh"

namespace gdn {

/// Aligned so that up to 16 bytes of it move as one vector.
template <typename T, int N, bool Packed = kIsHalf<T> && (N > 1)>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Regs {
  T elements[N];

  __forceinline__ T get(int i) const { return elements[i]; }
  __forceinline__ void set(int i, T x) { elements[i] = x; }
};

/// 16-bit floats go in pairs, as tensor cores and conversions want them.
template <typename T, int N>
struct alignas(N < 8 ? 2 * N : 16) Regs<T, N, true> {
  unsigned pairs[N / 2];

  __forceinline__ T get(int i) const {
    return {static_cast<unsigned short>(pairs[i / 2] >> (i % 2 * 16))};
  }
  /// Elements must be set in order.
  __forceinline__ void set(int i, T x) {
    pairs[i / 2] = i % 2 ? pairs[i / 2] | unsigned(x.bits) << 16 : x.bits;
  }
};

/// Registers `first` to `first + Width - 1`; `first` is a multiple of Width.
template <int Width, typename T, int N>
__forceinline__ Regs<T, Width> getPiece(const Regs<T, N> &whole, int first) {
  Regs<T, Width> piece;
#pragma unroll
  for (int i = 0; i < Width; ++i)
    if constexpr (kIsHalf<T> && Width > 1)
      piece.pairs[i / 2] = whole.pairs[(first + i) / 2];
    else
      piece.set(i, whole.get(first + i));
  return piece;
}

template <int Width, typename T, int N>
__forceinline__ void setPiece(Regs<T, N> &whole, int first,
                              const Regs<T, Width> &piece) {
#pragma unroll
  for (int i = 0; i < Width; ++i)
    if constexpr (kIsHalf<T> && Width > 1)
      whole.pairs[(first + i) / 2] = piece.pairs[i / 2];
    else
      whole.set(first + i, piece.get(i));
}

/// A linear function on bits: the XOR of one basis for each bit that is set.
template <int... Basis>
struct Bases {
  static constexpr int kSize = 1 << sizeof...(Basis);
  /// The bits that a result can have.
  static constexpr int kReach = (0 | ... | Basis);

  static __forceinline__ int at(int number) {
    int result = 0, bit = 0;
    ((result ^= (number >> bit++ & 1) * Basis), ...);
    return result;
  }

  /// Whether no smaller number gives the same result.
  static __forceinline__ bool isFirst(int number) {
    int ignored = 0, bit = 0;
    ((ignored |= (Basis == 0) << bit++), ...);
    return (number & ignored) == 0;
  }
};

/// From a register of this thread to an element's index, or to its offset.
template <typename RegisterBases, typename ThreadBases>
struct Map {
  using Registers = RegisterBases;
  static constexpr int kSize = Registers::kSize;

  static __forceinline__ int ofThread() { return ThreadBases::at(threadIdx.x); }

  /// The XOR is a sum as far as it can be: a sum fits in an address for free.
  static __forceinline__ int at(int reg) {
    int own = Registers::at(reg);
    return (ofThread() ^ (own & ThreadBases::kReach)) +
           (own & ~ThreadBases::kReach);
  }

  /// Of the threads that hold copies, the one that writes them.
  static __forceinline__ bool isOwner() {
    return ThreadBases::isFirst(threadIdx.x);
  }
};

template <int N, typename T>
__forceinline__ Regs<T, N> splat(T x) {
  Regs<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i)
    result.set(i, x);
  return result;
}

template <typename Layout>
__forceinline__ Regs<int, Layout::kSize> iota() {
  Regs<int, Layout::kSize> result;
#pragma unroll
  for (int i = 0; i < Layout::kSize; ++i)
    result.set(i, Layout::at(i));
  return result;
}

/// `Source` gives the vector's register for each of the matrix's.
template <typename Source, typename T, int N>
__forceinline__ Regs<T, Source::kSize> broadcast(const Regs<T, N> &vector) {
  Regs<T, Source::kSize> result;
#pragma unroll
  for (int i = 0; i < Source::kSize; ++i)
    result.set(i, vector.get(Source::at(i)));
  return result;
}

} // namespace gdn
