// The inverse X of a unit lower triangular Size x Size matrix L of floats in
// shared memory, in two steps with a barrier between them. All `Warps` warps
// must call these.

#pragma once

#include "mma.cuh"

namespace gdn {

/// x[Row] -= sum over k < Row of L[Row][k] x[k], in the block at `corner`.
template <int Size, typename Offsets, int Row, int... K>
GDN_DEVICE void substituteRow(float *x, Shared matrix, int corner,
                              Sequence<K...>) {
  float l[8];
  ((K < Row && K % 4 == 0
        ? loadShared<16>(l + K, matrix + (corner ^ GDN_CONSTANT(Offsets::of(
                                                       Row * Size + K))))
        : void()),
   ...);
  ((K < Row ? void(x[Row] = fmaf(-l[K], x[K], x[Row])) : void()), ...);
}

/// Solves for one `column` of the block at `corner`. The whole warp must call
/// it.
template <int Size, typename Offsets, int... Row>
GDN_DEVICE void invertBlock(Shared matrix, int corner, int column, bool keep,
                            Sequence<Row...> rows) {
  float x[] = {float(Row == column)...};
  (substituteRow<Size, Offsets, Row>(x, matrix, corner, rows), ...);
  __syncwarp();
  int top = corner ^ Offsets::ofVariable(column);
  if (keep)
    (storeShared<4>(matrix + (top ^ GDN_CONSTANT(Offsets::of(Row * Size))),
                    x + Row),
     ...);
}

/// Inverts the 8x8 diagonal blocks in place, four to a warp. `Offsets` gives
/// the bytes of a row-major index.
template <int Size, int Warps, typename Offsets>
GDN_DEVICE void invertDiagonal(Shared matrix) {
  constexpr int kBlocks = Size / 8, kStep = 8 * (Size + 1);
  using Corners = Bases<Offsets::of(kStep), Offsets::of(2 * kStep),
                        Offsets::of(4 * kStep), Offsets::of(8 * kStep)>;
  unsigned thread = readThreadAgain();
#pragma unroll
  for (int turn = 0; turn < kBlocks; turn += 4 * Warps) {
    unsigned block = turn + thread / 8 % (4 * Warps);
    if (uniformly(block < kBlocks))
      invertBlock<Size, Offsets>(matrix, Corners::ofVariable(block % kBlocks),
                                 thread % 8, block < kBlocks, UpTo<8>());
  }
}

/// Solves for 16 rows, in strips of 8 columns. X L = I gives, from the diagonal
/// leftwards, X[j] = (I[j] - sum over k > j of X[k] L[k][j]) X[j][j], so the
/// left operands are the warp's own results. Until its turn, a strip holds the
/// negative of that bracket.
template <int Blocks, bool Tf32, typename Right>
struct RowSolver {
  using Strip = Regs<float, 4>;

  Shared matrix;
  /// Which 16 rows they are, and how far the diagonal of a block lies to the
  /// right of this thread's first element.
  int i, place;
  typename Right::Layout right;

  /// A left operand, as one TF32 part or two.
  struct Parts {
    GDN_DEVICE Parts(const Strip &x) {
      if constexpr (Tf32)
        arith::tf32(high, x);
      else
        splitToTf32(high, low, x);
    }
    Strip high, low;
  };

  static GDN_DEVICE Strip &getStrip(float *x, int j) {
    return *reinterpret_cast<Strip *>(x + 4 * j);
  }

  template <int K, int J>
  GDN_DEVICE void addProduct(Strip &sum, const Parts &x) const {
    constexpr int kFirst = 8 * (K / 2 * Blocks + J / 2) + K % 2 * 2 + J % 2 * 4;
    Regs<float, 2> l;
    readPieces<Right>(l, matrix, right,
                      GDN_CONSTANT(Right::Layout::Registers::of(kFirst)),
                      UpTo<2 / Right::kWidth>());
    if constexpr (K == J)
      arith::negf(l, l);
    if constexpr (Tf32) {
      // Tensor cores drop the bits that TF32 lacks. That may do for L, but a
      // diagonal block scales whole results.
      if constexpr (K == J)
        arith::tf32(l, l);
      multiplyQuarter(sum, x.high, l);
    } else {
      Regs<float, 2> high, low;
      splitToTf32(high, low, l);
      Strip product{};
      multiplyQuarter(product, x.low, high);
      multiplyQuarter(product, x.high, low);
      multiplyQuarter(product, x.high, high);
      arith::addf(sum, sum, product);
    }
  }

  /// The nearest first, since its turn is next.
  template <int K, int J = K - 1>
  GDN_DEVICE void addLeftwards(float *x, const Parts &known) const {
    if constexpr (J >= 0) {
      addProduct<K, J>(getStrip(x, J), known);
      addLeftwards<K, J - 1>(x, known);
    }
  }

  template <int K>
  GDN_DEVICE void solveStrip(float *x) const {
    Strip &strip = getStrip(x, K);
    Parts bracket(strip);
    splat(strip, 0.0f);
    addProduct<K, K>(strip, bracket);
    addLeftwards<K>(x, Parts(strip));
  }

  /// Fills in the blocks of 16 columns from B leftwards. `x` starts as zero.
  template <int B = Blocks - 1>
  GDN_DEVICE void solve(float *x) const {
    if (B == 0 || uniformly(B <= i)) {
      if (B == i) {
        x[8 * B] = x[8 * B + 6] = -float(place == 0);
        x[8 * B + 1] = x[8 * B + 7] = -float(place == 1);
      }
      solveStrip<2 * B + 1>(x);
      solveStrip<2 * B>(x);
    }
    if constexpr (B > 0)
      solve<B - 1>(x);
  }
};

template <int Blocks, int Warps, typename Solver, int... Own>
GDN_DEVICE void solveRows(float *x, Shared matrix, Sequence<Own...>) {
  unsigned thread = readThreadAgain();
  int first = thread / 32 % Warps % Blocks;
  int place = thread / 4 % 8 - thread % 4 * 2;
  (Solver{matrix, first + Own * Warps, place}.solve(x + 8 * Blocks * Own), ...);
}

/// Gives X in the layout of an accumulator. `Right` reads blocks, in row-major
/// order, as right operands. With `Tf32` each product takes one pass instead of
/// three.
template <int Size, int Warps, bool Tf32, typename Right, int N>
GDN_DEVICE void mergeInverse(Regs<float, N> &x, Shared matrix) {
  constexpr int kBlocks = Size / 16;
  splat(x, 0.0f);
  solveRows<kBlocks, Warps, RowSolver<kBlocks, Tf32, Right>>(
      x, matrix, UpTo<N / (8 * kBlocks)>());
}

} // namespace gdn
