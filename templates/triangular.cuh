// The inverse X of a unit lower triangular Size x Size matrix L of floats in
// shared memory, in two steps with a barrier between them. `Offsets` gives the
// bytes of a row-major index. The whole block must call these.

#pragma once

#include "mma.cuh"

namespace gdn {

/// Inverts the 16x16 diagonal blocks in place. Half a warp takes a block, and
/// each lane solves for one column by substitution.
template <int Size, int Warps, typename Offsets>
__forceinline__ void invertDiagonal(Shared matrix) {
  constexpr int kBlocks = Size / 16;
  int column = threadIdx.x % 16, half = threadIdx.x / 16 % 2;
  for (int pair = threadIdx.x / 32 * 2; pair < kBlocks; pair += 2 * Warps) {
    bool exists = pair + half < kBlocks;
    int corner = Offsets::at((exists ? pair + half : pair) * 16 * (Size + 1));

    float x[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      x[i] = i == column ? 1.0f : 0.0f;
      Regs<float, 4> row;
#pragma unroll
      for (int k = 0; k < i; ++k) {
        if (k % 4 == 0)
          row = (matrix + (corner ^ Offsets::at(i * Size + k)))
                    .template as<Regs<float, 4>>();
        x[i] = fmaf(-row.get(k % 4), x[k], x[i]);
      }
    }

    __syncwarp();
    int top = corner ^ Offsets::at(column);
#pragma unroll
    for (int i = 0; i < 16; ++i)
      if (exists)
        (matrix + (top ^ Offsets::at(i * Size))).template as<float>() =
            i < column ? 0.0f : x[i];
  }
}

/// Returns X in the layout of an accumulator. X L = I gives, from the diagonal
/// leftwards, X[i][j] = -(sum over k > j of X[i][k] L[k][j]) X[j][j], so the
/// left operands are the warp's own results. `Left` and `Right` read blocks, in
/// row-major order, as those two operands.
template <int Size, int Warps, bool Tf32, typename Left, typename Right>
__forceinline__ auto mergeInverse(Shared matrix) {
  constexpr int kBlocks = Size / 16;
  constexpr int kOwnRows = kBlocks > Warps ? kBlocks / Warps : 1;
  auto addProduct = [&](Block<float> &sum, const Block<float> &left, int k,
                        int j) {
    Block<float> right = readShared<Right, 8>(matrix, 8 * (k * kBlocks + j));
    if constexpr (Tf32)
      multiplyAddTf32(sum, roundToTf32(left), roundToTf32(right));
    else
      multiplyAdd(sum, left, right);
  };

  Regs<float, 8 * kOwnRows * kBlocks> result;
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own) {
    int i = threadIdx.x / 32 % kBlocks + own * Warps;
    Block<float> x[kBlocks] = {};
#pragma unroll
    for (int j = kBlocks - 1; j >= 0; --j) {
      if (j == i) {
        x[j] = readShared<Left, 8>(matrix, 8 * (own * kBlocks + j));
      } else if (j < i) {
        Block<float> sum{};
#pragma unroll
        for (int k = j + 1; k < kBlocks; ++k)
          if (k <= i)
            addProduct(sum, x[k], k, j);
#pragma unroll
        for (int r = 0; r < 8; ++r)
          sum.set(r, -sum.get(r));
        addProduct(x[j], sum, j, j);
      }
      setPiece(result, 8 * (own * kBlocks + j), x[j]);
    }
  }
  return result;
}

} // namespace gdn
