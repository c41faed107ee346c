// The gradients of q, k and the gates in one chunk of one value head, given
// what the two walks found there. The names are those of Stages.h, but rows are
// tokens here, and vectors scale rows. With a and b the scales of Q's and K's
// rows, and H = G with its columns times b:
//
//   F = lower(a * H * dO U^T)      E = strict_lower(-beta * b * H * W U^T)
//   dQ = a * y * dO Z + F K
//   dK = b * r * U dZ - beta * b * y * W Z + F^T Q + (E + E^T) K
//
// A gate g[t] scales whatever passes from before token t to t or later, so its
// gradient sums those paths:
//
//   from token j < t to token i >= t    (F * Q K^T + E * K K^T)[i, j]
//   from Z to token i >= t              Q and K times their shares through Z
//   from token j < t to the next Z      K times its share through dZ
//   from Z to the next Z                y[last] * sum(Z * dZ)
//
// The usual difference of row and column sums would not cancel in f32, and
// A_log's gradient multiplies what is left by g.
//
// A schedule chooses the order of these stages, and how F and E are narrowed.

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

  /// These add the slice's share to a sum over V, which may start absent.
  Tile addScores(Tile total) const { return contract(dOutput, u.t(), total); }
  Tile addOverlaps(Tile total) const { return contract(w, u.t(), total); }
  Tile addRecalls(Tile total) const { return contract(dOutput, state, total); }
  Tile addReads(Tile total) const { return contract(w, state, total); }
  Tile addWrites(Tile total) const { return contract(u, dState, total); }
  /// rowsum(Z * dZ), and rowsum(W * V).
  Tile dotStates() const;
  Tile dotValues() const;
};

/// A term of dQ or dK, and each token's path through it.
struct Share {
  Tile gradient, paths;
};

/// The stages take the sums over V by their names in ValueSlice.
struct ChunkGradients {
  Keys keys;
  RowScales scales;
  Decays decays;
  /// Only their vectors are used.
  Factors factors;

  static ChunkGradients get(const Keys &keys, const RowScales &scales,
                            const Gates &gates) {
    Decays decays(gates.g);
    return {keys, scales, decays, collectFactors(scales, decays, gates.beta)};
  }

  /// These are computed anew each time. The weights are H.
  Overlaps getOverlaps() const;
  Tile getWeights() const;
  Tile weigh(Tile products) const { return products * getWeights(); }
  Tile getF(Tile weighedScores) const;
  Tile getE(Tile weighedOverlaps) const;

  /// Their gradients include `total`, if that is given.
  Share throughRecalls(Tile recalls, Tile total = {}) const;
  Share throughReads(Tile reads, Tile total = {}) const;
  Share throughWrites(Tile writes, Tile total = {}) const;

  /// For each t, the sum of `pairs[i, j]` over j < t <= i, of `later[i]` over
  /// i >= t, and of `earlier[j]` over j < t. `pairs` is lower triangular.
  /// It, or both vectors, may be absent.
  Tile sumAcross(Tile pairs, Tile later, Tile earlier) const;
  Tile differentiateGate(Tile across, Scalar states) const {
    return across + states * factors.decay;
  }

  /// dbeta = rowsum(W * V) - fromState - b * rowsum(strict_lower(solved)), with
  /// fromState = rowsum(K * b * y * W Z) and solved = H * W U^T * K K^T.
  std::pair<Share, Tile> throughReadsWithBeta(Tile reads, Tile total) const;
  Tile sumSolved(Tile solved) const;
};

/// F and E as operands. Value heads that share q and k can add them up first.
class PairOperands {
public:
  /// `e` may be absent, and then so is the share of dK.
  PairOperands(const Keys &keys, Tile f, Tile e);

  /// F K, and F^T Q + (E + E^T) K.
  Tile getQueryShare() const { return f.times(keys.k); }
  Tile getKeyShare() const {
    return bothWays->times(keys.k, fT->times(keys.q));
  }

private:
  Keys keys;
  Narrowed f;
  std::optional<Narrowed> fT, bothWays;
};

/// Without V, dbeta = rowsum(W * U) / beta. A token whose beta is zero must
/// then have in U what it would write with a beta of one. These factors give
/// that, and keep it from the state, which has its usual bits.
Factors factorizeAsIfWriting(const RowScales &scales, const Overlaps &overlaps,
                             const Decays &decays, Tile beta,
                             const Precisions &precisions);
Tile divideByBeta(Tile diagonal, Tile beta);

/// `gradient` without what would only change the norms of `x`'s rows.
Tile differentiateNorm(Tile x, Tile gradient);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_GRADIENTS_H
