#include "DeltaRuleGradients.h"

using namespace mlir;

namespace gdn::build {

static Tile zerosLike(Tile x) {
  return filled(x.getBuilder(), x.getShape(), x.getBuilder().getF32Type(), 0.0);
}

/// rowsum(a * b).
static Tile dotRows(Tile a, Tile b) { return sum(a.toF32() * b.toF32()); }

/// sum(Z * dZ).
static Scalar dotStates(const Scaled &a, const Scaled &b) {
  Tile products = dotRows(a.values, b.values);
  return sum(a.factors ? products * a.factors * b.factors : products);
}

/// For each t, the sum of `pairs[i, j]` over j < t <= i, of `later[i]` over
/// i >= t, and of `earlier[j]` over j < t.
static Tile sumAcross(Tile pairs, Tile later, Tile earlier, Type operandType) {
  Builder &builder = pairs.getBuilder();
  Tile token = iota(builder, pairs.getShape()[0]);
  Tile isBefore = rows(token) < columns(token);
  // These terms cancel, and scaled f16 keeps three more bits than bf16.
  Type type = operandType.isF32() ? operandType : builder.getF16Type();
  Tile ones = select(isBefore, filled(builder, {}, type, 1.0), 0.0);
  Tile partial = Narrowed(pairs, type).times(ones);
  return sumColumns(select(isBefore, rows(earlier), partial + rows(later)));
}

QueryGradient ChunkGradients::differentiateQueries() const {
  auto [q, k] = keys;
  Tiles sums =
      sumOverValues({zerosLike(overlaps.qk), zerosLike(q)},
                    [](const ValueSlice &slice, Tiles sums) -> Tiles {
                      return {contract(slice.dOutput, slice.u.t(), sums[0]),
                              contract(slice.dOutput, slice.state, sums[1])};
                    });
  Decays decays = computeDecays(gates.g);
  Tile f = lowerPart(decays.between * sums[0]);
  Tile fromState = dotRows(q, sums[1]) * decays.fromStart * overlaps.queryScale;
  Narrowed scores(scaleColumns(f, overlaps.keyScale), k.getElementType());
  return {scores.times(k, scaleRows(sums[1], decays.fromStart)), fromState};
}

KeyGradient ChunkGradients::differentiateKeys(Tile queriesFromState) const {
  auto [q, k] = keys;
  auto [kk, qk, keyScale, queryScale] = overlaps;
  Tile beta = gates.beta;
  Decays decays = computeDecays(gates.g);

  // Through the states. Two sums over V, one after the other, halve the
  // accumulators that a GPU thread holds.
  Tiles sums =
      sumOverValues({zerosLike(k), zerosLike(k), zerosLike(decays.whole)},
                    [](const ValueSlice &slice, Tiles sums) -> Tiles {
                      return {contract(slice.w, slice.state, sums[0]),
                              contract(slice.u, slice.dState, sums[1]),
                              sums[2] + dotStates(slice.state, slice.dState)};
                    });
  Tile read = dotRows(k, sums[0]) * decays.fromStart * keyScale;
  Tile written = dotRows(k, sums[1]) * decays.toEnd * keyScale;
  Scalar carried = sums[2] * decays.whole;
  Tile dk = scaleRows(sums[1], decays.toEnd) -
            scaleRows(sums[0], decays.fromStart * beta);

  // Within the chunk.
  sums = sumOverValues({zerosLike(qk), zerosLike(kk), zerosLike(beta)},
                       [](const ValueSlice &slice, Tiles sums) -> Tiles {
                         Tile w = slice.w.values.toF32();
                         if (slice.w.factors)
                           w = scaleColumns(w, slice.w.factors);
                         return {contract(slice.dOutput, slice.u.t(), sums[0]),
                                 contract(slice.w, slice.u.t(), sums[1]),
                                 sums[2] + dotRows(w, slice.v)};
                       });
  Tile f = scaleRows(lowerPart(decays.between * sums[0]), queryScale);
  Tile l = strictLowerPart(-decays.between * sums[1]);
  Tile e = scaleRows(l, beta);
  Type type = k.getElementType();
  dk = Narrowed(f.t(), type).times(q, dk);
  dk = Narrowed(scaleColumns(e + e.t(), keyScale), type).times(k, dk);

  Tile solved = scaleColumns(l * kk, keyScale);
  Gates dGates{.beta = sums[2] - read + sum(solved) * keyScale};
  if (queriesFromState) {
    Tile pairs = scaleColumns(strictLowerPart(f * qk), keyScale) +
                 scaleRows(solved, beta * keyScale);
    dGates.g = carried +
               sumAcross(pairs, queriesFromState - read * beta, written, type);
  }
  return {dk, dGates};
}

Tile differentiateScaling(Tile x, Tile gradient, Tile scale, bool normalized) {
  if (normalized) {
    Tile norm = inverseNorm(x);
    gradient =
        gradient - scaleRows(x.toF32(), dotRows(x, gradient) * norm * norm);
  }
  return scaleRows(gradient, scale);
}

} // namespace gdn::build
