// The mathematics of the chunked gated delta rule, one stage to a function.
// Nothing here knows of memory, grids or targets.
//
// The state is kept transposed, as Z of shape [V, K]. In a chunk of C tokens
// let c = cumsum(g), y = exp(c), r = exp(c[last] - c), and for j <= i let
// G[i, j] = exp(c[i] - c[j]). `*` is elementwise, and vectors scale columns.
//
//   each chunk   T = inverse(I + strict_lower(diag(beta) (G * K K^T)))
//                P = scale * G * Q K^T
//   forwards     U^T = ((V^T - (Z K^T) * y) * beta) T^T
//                O^T = (Z Q^T) * scale * y + U^T P^T
//                Z = y[last] Z + (U^T * r) K
//   backwards    W^T = (dO^T P + (dZ K^T) * r) T         dV^T = W^T * beta
//                dZ = y[last] dZ + (dO^T * scale * y) Q - (dV^T * y) K
//
// The L2 norms are diagonal factors of Q and K. They are folded into the
// vectors, so that q and k are neither rounded again nor written out.
//
// Tokens with equal keys undo one another's writes, so the products that sum
// over tokens cancel, and the same rounding errors recur along T's diagonals.
// With one 16-bit term, a chunk can magnify the state. So these operands have
// several. Where both are computed they are bf16, even for f16 inputs, since a
// factor for each row would tie a token's bits to later tokens. With bf16
// inputs only the tokens that need the further terms take them; see Reserve.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_STAGES_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_STAGES_H

#include "Builder/Narrowed.h"

namespace gdn::build {

/// A chunk of one q/k head.
struct Keys {
  Tile q, k;
};

/// A chunk of one value head. `g` is [C], or [C, K] for ChannelGates.h.
struct Gates {
  Tile g, beta;
};

/// What each row of K, and of Q, is to be multiplied by.
struct RowScales {
  Tile key, query;
  /// After that: a key's squared length, and the mean square of its product
  /// with a query as long as the token's own, in any direction.
  Tile keySquare = {}, usualSquare = {};
};

/// T's first term, and what a Reserve says of it.
struct RoughInverse {
  Tile t;
  Scalar crowded;
};

/// K K^T and Q K^T, of the inputs as they are.
struct Overlaps {
  Tile kk, qk;
  /// Builds them once more, for a branch for which no registers are held.
  std::function<Overlaps()> again = {};
  /// Whether those are more accurate than these.
  bool areRough = false;
  /// If another walk has found it, `kk` is needed only for crowded keys.
  std::optional<RoughInverse> inverse = {};
};

struct Decays {
  explicit Decays(Tile g);

  /// G, for products of `operandType`. Above the diagonal it overflows, and
  /// must be masked or ignored.
  Tile getMatrix(mlir::Type operandType) const;

  /// y and r.
  Tile fromStart, toEnd;
  /// y[last].
  Scalar whole;

private:
  /// c as a sum of two floats. One float near -6400 resolves only 5e-4, which
  /// would blur the weak gates that follow strong ones.
  Tile high, low;
  /// c / ln(2). That blur is less than the rounding of 16-bit operands.
  Tile binary;
};

/// Those of T and P.
struct Precisions {
  /// Only a `backward` op's P can meet dO, which has `operandType`.
  static Precisions choose(mlir::Type operandType, bool backward);

  Precision t, p;
  /// Whether all their terms but the first are in a Reserve.
  bool isAdaptive;
};

/// What bf16 products take only where they would cancel. Whether a token does
/// follows from it and the earlier ones of its chunk. The others get exact
/// zeros, so that a chunk in which none does can skip the work.
struct Reserve {
  explicit operator bool() const { return bool(crowded); }

  /// Gives `usual`, or if any token is crowded what `then` builds.
  Tiles whenCrowded(llvm::ArrayRef<Tile> usual,
                    llvm::function_ref<Tiles()> then) const;

  /// `x`, which has a row for each token, but zero for those not crowded.
  Tile ofCrowded(Tile x) const;

  /// How many of the chunk's last tokens take further terms: all from the first
  /// whose key earlier tokens have written often, or whose beta is near two.
  Scalar crowded;
  /// These build the further terms of T and P, under `whenCrowded`.
  std::function<Terms()> t, p;
  /// One for each query that is almost orthogonal to all keys so far, and zero
  /// for the others; and the largest of those.
  Tile orthogonal;
  Scalar anyOrthogonal;
};

/// Q or K as it meets a state.
struct KeyOperand {
  Tile first;
  /// If that has been rounded, this builds a second term. With a Reserve, it
  /// must be under the branch for crowded keys, or for orthogonal queries.
  std::function<Tile()> further = {};
};

/// A matrix that is summed over tokens.
struct Summand {
  /// Of the f32 matrix `x`.
  static Summand of(Tile x, mlir::Type type) {
    Tile first = x.to(type);
    return {first, [=] { return x - first.toF32(); }};
  }
  Terms getTerms() const {
    mlir::Type type = first.getElementType();
    return type.isF32() ? Terms{first} : Terms{first, getRest().to(type)};
  }

  Tile first;
  /// Builds what rounding has left, in f32. Only one term of it is used.
  std::function<Tile()> getRest;
};

/// Those that meet Z in Z Q^T, in Z K^T, and in its update.
struct KeyOperands {
  KeyOperand query, read, write;
};

/// All that a chunk of one value head can compute without the state.
struct Factors {
  Terms t, p;
  Tile beta;
  /// The column factors of Z K^T, of Z Q^T, and of U^T in the state's update.
  Tile read, query, write;
  /// y[last]: a scalar, or one for each channel.
  Tile decay;
  /// With a gate for each channel, these hold y and r, and no vector does.
  std::optional<KeyOperands> decayed = {};
  Reserve reserve = {};
};

/// What the L2 norm multiplies `x` by: one factor for each row of a matrix, or
/// a scalar for a vector.
Tile inverseNorm(Tile x);
RowScales computeScales(const Keys &keys, Scalar scale, bool normalize);
Overlaps computeOverlaps(const Keys &keys);
Factors factorize(const RowScales &scales, const Overlaps &overlaps,
                  const Decays &decays, Tile beta,
                  const Precisions &precisions);
using Factorizer = decltype(&factorize);
Factors collectFactors(const RowScales &scales, const Decays &decays, Tile beta,
                       const Terms &t = {}, const Terms &p = {});

/// `x` below the diagonal, with or without it, and zero elsewhere.
Tile lowerPart(Tile x);
Tile strictLowerPart(Tile x);

/// A chunk of one value head, as a step of either walk. Values are [C, V] and
/// states [V, K]; the stages give values transposed.
struct Step {
  Keys keys;
  Factors factors;

  Narrowed narrow(Tile x, int64_t terms = 1) const {
    return {x, keys.k.getElementType(), terms};
  }

  KeyOperands getOperands() const {
    return factors.decayed.value_or(KeyOperands{{keys.q}, {keys.k}, {keys.k}});
  }
  /// A state, or its gradient, times y[last].
  Tile decay(Tile state) const {
    return factors.decay.getShape().empty()
               ? state * factors.decay
               : scaleColumns(state, factors.decay);
  }

  /// The `count` tokens from `first` on, whose keys are `own`. They can find
  /// their surprises, and their outputs from the whole chunk's U^T.
  Step take(Index first, Index count, const Keys &own) const;

  /// What T multiplies. A token's depends on no other's values.
  Summand getSurprise(const Narrowed &state, Tile v) const;
  /// U^T, what the tokens write.
  Tile solve(const Summand &surprise) const;
  Tile solve(const Narrowed &state, Tile v) const {
    return solve(getSurprise(state, v));
  }
  /// What narrowing Z to bf16 loses of Z Q^T, and nothing for other types. It
  /// can outweigh the rest, if a query is almost orthogonal to the keys. With a
  /// Reserve, only such queries get it.
  Tile recallRemainder(Tile state) const;
  /// Z Q^T, and from that the state's share in O^T. With a Reserve the first
  /// is rounded, to leave registers for the further terms meanwhile.
  Tile recall(const Narrowed &state, Tile remainder) const;
  Tile weighRecalled(Tile recalled) const;
  /// The chunk's own share in O^T, added to the state's if that is given.
  Tile readOut(Tile uT, Tile fromState = {}) const;
  /// The state after the chunk.
  Tile carry(Tile state, Tile uT) const;

  /// The gradient of the state before the chunk, from `dState` after it, which
  /// `leaving` has narrowed. On the way it lets `use` see W^T.
  Tile retreat(Tile dState, const Narrowed &leaving, Tile dOutput,
               llvm::function_ref<void(Tile wT)> use = nullptr) const;
  /// dV^T.
  Tile differentiateValues(Tile wT) const {
    return scaleColumns(wT, factors.beta);
  }
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_STAGES_H
