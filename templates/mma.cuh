// Products on tensor cores, in blocks of 16x16. Whole warps must call these.
//
// With g = lane / 4 and t = 2 (lane % 4), register r of a block holds:
//
//   left operand and accumulator   row g + 8 r1, column t + r0 + 8 r2
//   right operand                  row t + r0 + 8 r1, column g + 8 r2
//
// where r0, r1 and r2 are the bits of r. A pointer stands for the eight
// registers of a block.

#pragma once

#include "elementwise.cuh"
#include "shared.cuh"

namespace gdn {

using Block = Regs<float, 8>;

// Volatile, so that it is never moved into a branch that only some lanes take.
#define GDN_MMA(form, c, a0, a1, a2, a3, b0, b1)                               \
  asm volatile("mma.sync.aligned." form                                        \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, "                         \
               "{%8, %9}, {%0, %1, %2, %3};"                                   \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

/// c += a b for the left or the right half of a block.
template <bool Brain>
GDN_DEVICE void multiplyHalf(float *c, const unsigned *a, const unsigned *b) {
  if constexpr (Brain)
    GDN_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", c, a[0], a[1], a[2], a[3],
            b[0], b[1]);
  else
    GDN_MMA("m16n8k16.row.col.f32.f16.f16.f32", c, a[0], a[1], a[2], a[3], b[0],
            b[1]);
}

/// The same for 8 of the 16 terms. The instruction wants a lane to hold terms
/// t / 2 and t / 2 + 4. It gets t and t + 1, from both operands, which only
/// reorders the sum.
GDN_DEVICE void multiplyQuarter(float *c, const float *a, const float *b) {
  GDN_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", c, __float_as_uint(a[0]),
          __float_as_uint(a[2]), __float_as_uint(a[1]), __float_as_uint(a[3]),
          __float_as_uint(b[0]), __float_as_uint(b[1]));
}

#undef GDN_MMA

/// c += a b.
template <bool Brain>
GDN_DEVICE void multiplyAdd(float *c, const Half<Brain> *a,
                            const Half<Brain> *b) {
  multiplyHalf<Brain>(c, asPairs(a), asPairs(b));
  multiplyHalf<Brain>(c + 4, asPairs(a), asPairs(b) + 2);
}

/// c += a b, for operands that are TF32 already.
GDN_DEVICE void multiplyAddTf32(float *c, const float *a, const float *b) {
  multiplyQuarter(c, a, b);
  multiplyQuarter(c + 4, a, b + 4);
  multiplyQuarter(c, a + 4, b + 2);
  multiplyQuarter(c + 4, a + 4, b + 6);
}

GDN_DEVICE Block &asBlock(const float *x) {
  return *reinterpret_cast<Block *>(const_cast<float *>(x));
}

template <int N>
GDN_DEVICE void splitToTf32(Regs<float, N> &high, Regs<float, N> &low,
                            const Regs<float, N> &x) {
  arith::tf32(high, x);
  arith::subf(low, x, high);
  arith::tf32(low, low);
}

/// c += a b to f32 accuracy: each operand is split into two TF32 parts. Tensor
/// cores truncate their sums, so the long chain in `c` is added outside them.
GDN_DEVICE void multiplyAdd(float *c, const float *a, const float *b) {
  Block aHigh, aLow, bHigh, bLow, product{};
  splitToTf32(aHigh, aLow, asBlock(a));
  splitToTf32(bHigh, bLow, asBlock(b));
  multiplyAddTf32(product, aLow, bHigh);
  multiplyAddTf32(product, aHigh, bLow);
  multiplyAddTf32(product, aHigh, bHigh);
  arith::addf(asBlock(c), asBlock(c), product);
}

/// `first` is `Registers::of` the block's first register.
template <typename Access, typename T>
GDN_DEVICE void readBlock(T *block, Shared buffer,
                          typename Access::Layout offset, int first) {
  readPieces<Access>(block, buffer, offset, first, UpTo<8 / Access::kWidth>());
}

/// A column of blocks of the left operand, times one block of the right.
template <typename Right, int Depth, int Width, typename T, int... M>
GDN_DEVICE void multiplyColumn(float *c, const T *a, Shared b,
                               typename Right::Layout offset, int first,
                               Sequence<M...>) {
  Regs<T, 8> block;
  readBlock<Right>(block, b, offset, first);
  (multiplyAdd(c + 8 * M * Width, a + 8 * M * Depth, block), ...);
}

template <typename Right, int Depth, int Width, int Height, typename T,
          int... B>
GDN_DEVICE void multiplyAll(float *c, const T *a, Shared b, Sequence<B...>) {
  typename Right::Layout offset;
  (multiplyColumn<Right, Depth, Width>(
       c + 8 * (B % Width), a + 8 * (B / Width), b, offset,
       GDN_CONSTANT(Right::Layout::Registers::of(8 * B)), UpTo<Height>()),
   ...);
}

/// c + a b, where this warp's rows of `a` and `c` are blocks in row-major
/// order, and `Right` reads the Depth x Width blocks of `b` in that order too.
template <typename Right, int Depth, int Width, typename T, int A, int C>
GDN_DEVICE void mma(Regs<float, C> &result, const Regs<T, A> &a, Shared b,
                    const Regs<float, C> &c) {
  copy(result, c);
  multiplyAll<Right, Depth, Width, A / (8 * Depth)>(result, a, b,
                                                    UpTo<Depth * Width>());
}

/// c += a b^T for 8 terms, where `b` is a pair of a left operand: the upper or
/// the lower 8 of its rows.
template <bool Brain>
GDN_DEVICE void multiplyRows(float *c, const unsigned *a, unsigned b) {
#define GDN_MMA(types)                                                         \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." types                   \
               ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"      \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                \
               : "r"(a[0]), "r"(a[1]), "r"(b))
  if constexpr (Brain)
    GDN_MMA("bf16.bf16");
  else
    GDN_MMA("f16.f16");
#undef GDN_MMA
}

/// The diagonal of a b^T, for 16 rows.
template <bool Brain, int... I>
GDN_DEVICE void takeDiagonal(float *result, const unsigned *a,
                             const unsigned *b, Sequence<I...>) {
  Block c{};
  (multiplyRows<Brain>(c + I % 2 * 4, a + I / 2 * 2, b[I]), ...);
  int row = threadIdx.x / 4 % 8, holder = 4 * row + row / 2;
  result[0] = __shfl_sync(0xffffffff, choose(row % 2, c[1], c[0]), holder);
  result[1] = __shfl_sync(0xffffffff, choose(row % 2, c[7], c[6]), holder);
}

template <bool Brain, int Pairs, int... M>
GDN_DEVICE void takeDiagonals(float *result, const unsigned *a,
                              const unsigned *b, Sequence<M...>) {
  (takeDiagonal<Brain>(result + 2 * M, a + M * Pairs, b + M * Pairs,
                       UpTo<Pairs>()),
   ...);
}

/// The sum of a * b along each row, for two left operands.
template <bool Brain, int M, int N>
GDN_DEVICE void dotRows(Regs<float, M> &result, const Regs<Half<Brain>, N> &a,
                        const Regs<Half<Brain>, N> &b) {
  takeDiagonals<Brain, N / M>(result, asPairs(a), asPairs(b), UpTo<M / 2>());
}

} // namespace gdn
