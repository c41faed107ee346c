// Products on tensor cores, in blocks of 16x16. Whole warps must call these.
//
// With g = lane / 4 and t = 2 (lane % 4), register r of a block holds:
//
//   left operand and accumulator   row g + 8 r1, column t + r0 + 8 r2
//   right operand                  row t + r0 + 8 r1, column g + 8 r2
//
// where r0, r1 and r2 are the bits of r.

#pragma once

#include "shared.cuh"

namespace gdn {

template <typename T>
using Block = Regs<T, 8>;

#define GDN_MMA(form, c, a0, a1, a2, a3, b0, b1)                               \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, "         \
      "{%8, %9}, {%0, %1, %2, %3};"                                            \
      : "+f"((c)[0]), "+f"((c)[1]), "+f"((c)[2]), "+f"((c)[3])                 \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

/// c += a b.
template <bool Brain>
__forceinline__ void multiplyAdd(Block<float> &c, const Block<Half<Brain>> &a,
                                 const Block<Half<Brain>> &b) {
#pragma unroll
  for (int n = 0; n < 2; ++n)
    if constexpr (Brain)
      GDN_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", c.elements + 4 * n,
              a.pairs[0], a.pairs[1], a.pairs[2], a.pairs[3], b.pairs[2 * n],
              b.pairs[2 * n + 1]);
    else
      GDN_MMA("m16n8k16.row.col.f32.f16.f16.f32", c.elements + 4 * n,
              a.pairs[0], a.pairs[1], a.pairs[2], a.pairs[3], b.pairs[2 * n],
              b.pairs[2 * n + 1]);
}

/// c += a b, for operands that are TF32 already. The instruction wants a lane
/// to hold terms t / 2 and t / 2 + 4 of each sum. It gets t and t + 1, from
/// both operands, which only reorders the sum.
__forceinline__ void multiplyAddTf32(Block<float> &c, const Block<float> &a,
                                     const Block<float> &b) {
  auto bits = [](const Block<float> &x, int i) {
    return __float_as_uint(x.get(i));
  };
#pragma unroll
  for (int k = 0; k < 2; ++k)
#pragma unroll
    for (int n = 0; n < 2; ++n)
      GDN_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", c.elements + 4 * n,
              bits(a, 4 * k), bits(a, 4 * k + 2), bits(a, 4 * k + 1),
              bits(a, 4 * k + 3), bits(b, 4 * n + 2 * k),
              bits(b, 4 * n + 2 * k + 1));
}

#undef GDN_MMA

__forceinline__ Block<float> roundToTf32(Block<float> x) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    x.set(i, roundToTf32(x.get(i)));
  return x;
}

/// c += a b to f32 accuracy: each operand is split into two TF32 parts. Tensor
/// cores truncate their sums, so the long chain in `c` is added outside them.
__forceinline__ void multiplyAdd(Block<float> &c, const Block<float> &a,
                                 const Block<float> &b) {
  auto getRest = [](Block<float> x, const Block<float> &high) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      x.set(i, x.get(i) - high.get(i));
    return roundToTf32(x);
  };
  Block<float> aHigh = roundToTf32(a), bHigh = roundToTf32(b), product{};
  multiplyAddTf32(product, getRest(a, aHigh), bHigh);
  multiplyAddTf32(product, aHigh, getRest(b, bHigh));
  multiplyAddTf32(product, aHigh, bHigh);
#pragma unroll
  for (int i = 0; i < 8; ++i)
    c.set(i, c.get(i) + product.get(i));
}

/// c + a b, where this warp's rows of `a` and `c` are blocks in row-major
/// order, and `Right` reads the Depth x Width blocks of `b` in that order too.
template <typename Right, int Depth, int Width, typename T, int A, int C>
__forceinline__ Regs<float, C> mma(const Regs<T, A> &a, Shared b,
                                   Regs<float, C> c) {
#pragma unroll
  for (int k = 0; k < Depth; ++k)
#pragma unroll
    for (int n = 0; n < Width; ++n) {
      Block<T> right = readShared<Right, 8>(b, 8 * (k * Width + n));
#pragma unroll
      for (int m = 0; m < A / (8 * Depth); ++m) {
        Block<float> sum = getPiece<8>(c, 8 * (m * Width + n));
        multiplyAdd(sum, getPiece<8>(a, 8 * (m * Depth + k)), right);
        setPiece(c, 8 * (m * Width + n), sum);
      }
    }
  return c;
}

} // namespace gdn
