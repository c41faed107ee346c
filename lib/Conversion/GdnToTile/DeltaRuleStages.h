// The mathematics of the chunked gated delta rule, one stage to a function.
// Nothing here knows of memory, grids or targets.
//
// The state is kept transposed, as Z of shape [V, K]. In a chunk of C tokens
// let c = cumsum(g), y = exp(c), and G[i, j] = exp(c[i] - c[j]) for j <= i.
// `*` is elementwise, and vectors scale columns.
//
//   independent per chunk   T = inverse(I + strict_lower(diag(beta) (G * K
//   K^T)))
//                           A = T * beta          P = scale * G * Q K^T
//   serial over chunks      D = (V^T - (Z K^T) * y) A^T
//                           O^T = (Z Q^T) * scale * y + D P^T
//                           Z = y[last] Z + (D * exp(c[last] - c)) K
//
// The L2 norms are diagonal factors of Q and K. They are folded into the
// vectors, so that q and k are neither rounded again nor written out.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULESTAGES_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULESTAGES_H

#include "Tile.h"

namespace gdn::build {

/// What a chunk of one q/k head gives all the value heads that share it.
struct Overlaps {
  /// K K^T and Q K^T, of the inputs as they are.
  Tile kk, qk;
  /// What each row of K, and of Q, is to be multiplied by.
  Tile keyScale, queryScale;
};

/// All that a chunk of one value head can compute without the state.
struct Factors {
  /// A and P, in the type of the products' operands.
  Tile a, p;
  /// The column factors of Z K^T, of Z Q^T, and of D in the state's update.
  Tile read, query, write;
  /// y[last].
  Scalar decay;
};

struct Step {
  /// O^T.
  Tile output;
  Tile state;
};

/// `q` and `k` are [C, K], in the type of the products' operands.
Overlaps computeOverlaps(Tile q, Tile k, Scalar scale, bool normalize);

/// `g` and `beta` are activated, and zero past the end of the sequence.
Factors factorize(const Overlaps &overlaps, Tile g, Tile beta,
                  mlir::Type operandType);

/// Carries the state `z` over one chunk. `v` is [C, V].
Step advance(Tile z, Tile q, Tile k, Tile v, const Factors &factors);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULESTAGES_H
