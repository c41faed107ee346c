#include "DeltaRuleGradients.h"

using namespace mlir;

namespace gdn::build {

static Tile zerosLike(Tile x) {
  return filled(x.getBuilder(), x.getShape(), x.getBuilder().getF32Type(), 0.0);
}

/// Of the shape [C, C].
static Tile zerosForPairs(Tile k) {
  int64_t size = k.getShape()[0];
  return filled(k.getBuilder(), {size, size}, k.getBuilder().getF32Type(), 0.0);
}

static Tile addTo(Tile total, Tile x) { return total ? total + x : x; }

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

QueryGradient ChunkGradients::differentiateQueries(Tile total) const {
  auto [q, k] = keys;
  Tiles sums =
      sumOverValues({zerosForPairs(k), zerosLike(q)},
                    [](const ValueSlice &slice, Tiles sums) -> Tiles {
                      return {contract(slice.dOutput, slice.u.t(), sums[0]),
                              contract(slice.dOutput, slice.state, sums[1])};
                    });
  Decays decays(gates.g);
  Tile f = lowerPart(decays.getMatrix() * sums[0]);
  Tile fromState = dotRows(q, sums[1]) * decays.fromStart * scales.query;
  Tile dq = addTo(total, scaleRows(sums[1], decays.fromStart));
  Narrowed scores(scaleColumns(f, scales.key), k.getElementType());
  return {scores.times(k, dq), fromState};
}

KeyGradient ChunkGradients::differentiateKeys(Tile total,
                                              Tile queriesFromState) const {
  auto [q, k] = keys;
  auto [keyScale, queryScale] = scales;
  Tile beta = gates.beta;
  Decays decays(gates.g);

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
  Tile dk = addTo(total, scaleRows(sums[1], decays.toEnd)) -
            scaleRows(sums[0], decays.fromStart * beta);

  // Within the chunk.
  sums = sumOverValues({zerosForPairs(k), zerosForPairs(k), zerosLike(beta)},
                       [](const ValueSlice &slice, Tiles sums) -> Tiles {
                         Tile w = slice.w.values.toF32();
                         if (slice.w.factors)
                           w = scaleColumns(w, slice.w.factors);
                         return {contract(slice.dOutput, slice.u.t(), sums[0]),
                                 contract(slice.w, slice.u.t(), sums[1]),
                                 sums[2] + dotRows(w, slice.v)};
                       });
  Tile f = scaleRows(lowerPart(decays.getMatrix() * sums[0]), queryScale);
  Tile l = strictLowerPart(-decays.getMatrix() * sums[1]);
  Tile e = scaleRows(l, beta);
  Type type = k.getElementType();
  dk = Narrowed(f.t(), type).times(q, dk);
  dk = Narrowed(scaleColumns(e + e.t(), keyScale), type).times(k, dk);

  auto [kk, qk] = computeOverlaps(keys);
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
