// The gradients of q, k and the gates in one chunk of one value head, given
// what the two walks found there. The names are those of Math/Stages.h, but
// rows are tokens here, and vectors scale rows. Q includes the scale.
//
//   F = lower(G * dO U^T)        L = -strict_lower(G * W U^T)     E = beta * L
//   dQ = y * dO Z + F K
//   dK = r * U dZ - beta * y * W Z + F^T Q + (E + E^T) K
//   dbeta = rowsum(W * V) - rowsum(K * y * W Z) + rowsum(L * K K^T)
//
// A gate g[t] scales whatever passes from before token t to t or later, so its
// gradient sums those paths:
//
//   from token j < t to token i >= t    (F * Q K^T + E * K K^T)[i, j]
//   from Z to token i >= t              rowsum(Q * y * dO Z - K * y * dV Z)[i]
//   from token j < t to the next Z      rowsum(K * r * U dZ)[j]
//   from Z to the next Z                y[last] * sum(Z * dZ)
//
// The usual difference of row and column sums would not cancel in f32, and
// A_log's gradient multiplies what is left by g.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_GRADIENTS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_GRADIENTS_H

#include "DeltaRule/Math/Stages.h"

namespace gdn::build {

/// Some of the V columns. The operands' factors run along V.
struct ValueSlice {
  /// [V, K]: Z before the chunk, and dZ after it.
  Scaled state, dState;
  /// [C, V].
  Scaled u, w, dOutput;
  Tile v;
};

/// Carries sums through `add` over slices that cover V, and returns them.
using ValueSum = llvm::function_ref<Tiles(
    llvm::ArrayRef<Tile> zeros,
    llvm::function_ref<Tiles(const ValueSlice &, Tiles)> add)>;

struct QueryGradient {
  Tile dq;
  /// rowsum(Q * y * dO Z), which the gate's gradient needs.
  Tile fromState;
};

struct KeyGradient {
  Tile dk;
  /// Of the activated gates.
  Gates dGates;
};

struct ChunkGradients {
  Keys keys;
  RowScales scales;
  Gates gates;
  ValueSum sumOverValues;

  /// These add to `total`, the share of earlier heads, which may be absent.
  QueryGradient differentiateQueries(Tile total) const;
  /// Gives no gradient of g unless it is given the queries' `fromState`.
  KeyGradient differentiateKeys(Tile total, Tile queriesFromState) const;
};

/// rowsum(a * b).
Tile dotRows(Tile a, Tile b);
/// The same for an `input` that is widened each time, and not kept so.
Tile dotRowsAgain(Tile input, Tile b);

/// For each t, the sum of `pairs[i, j]` over j < t <= i, of `later[i]` over
/// i >= t, and of `earlier[j]` over j < t.
Tile sumAcross(Tile pairs, Tile later, Tile earlier, mlir::Type operandType);

/// `gradient` without what would only change the norms of `x`'s rows.
Tile differentiateNorm(Tile x, Tile gradient);

/// The gradient of `x`, from that of `x` with its rows multiplied by `scale`,
/// which includes their inverse norms if they are `normalized`.
Tile differentiateScaling(Tile x, Tile gradient, Tile scale, bool normalized);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_GRADIENTS_H
