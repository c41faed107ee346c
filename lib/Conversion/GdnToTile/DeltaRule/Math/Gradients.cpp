#include "DeltaRule/Math/Gradients.h"

#include "Builder/Tags.h"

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

Tile dotRows(Tile a, Tile b) { return sum(a.toF32() * b.toF32()); }

static Tile widenAgain(Tile x) {
  return again(x.getBuilder(), [&] { return x.toF32(); });
}

Tile dotRowsAgain(Tile input, Tile b) { return dotRows(widenAgain(input), b); }

/// For a matrix whose factors run along its columns.
static Tile widen(const Scaled &x) {
  Tile values = x.values.toF32();
  return x.factors ? scaleColumns(values, x.factors) : values;
}

/// sum(Z * dZ).
static Scalar dotStates(const Scaled &a, const Scaled &b) {
  Tile products = dotRows(a.values, b.values);
  return sum(a.factors ? products * a.factors * b.factors : products);
}

Tile sumAcross(Tile pairs, Tile later, Tile earlier, Type operandType) {
  Builder &builder = pairs.getBuilder();
  Tile token = iota(builder, pairs.getShape()[0]);
  Tile isBefore = columns(token) < rows(token);
  // These terms cancel, and scaled f16 keeps three more bits than bf16.
  Type type = operandType.isF32() ? operandType : builder.getF16Type();
  Scaled narrowed = Narrowed(pairs, type).get().t();
  Tile ones = select(isBefore, filled(builder, {}, type, 1.0), 0.0);
  Tile partial = widen({dot(ones, narrowed.values), narrowed.factors});
  return sum(select(isBefore, columns(earlier), partial + columns(later)));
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
  Tile fromState = dotRowsAgain(q, sums[1]) * decays.fromStart * scales.query;
  Tile dq = addTo(total, scaleRows(sums[1], decays.fromStart));
  Tile f = lowerPart(decays.getMatrix() * sums[0]);
  Narrowed scores(scaleColumns(f, scales.key), k.getElementType());
  return {scores.times(k, dq), fromState};
}

KeyGradient ChunkGradients::differentiateKeys(Tile total,
                                              Tile queriesFromState) const {
  auto [q, k] = keys;
  auto [keyScale, queryScale] = scales;
  Tile beta = gates.beta;
  Decays decays(gates.g);

  // Through the states. A GPU thread has room for one of these sums at a time.
  auto addReads = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {contract(slice.w, slice.state, sums[0])};
  };
  auto addWrites = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {contract(slice.u, slice.dState, sums[0]),
            sums[1] + dotStates(slice.state, slice.dState)};
  };
  Tiles sums = sumOverValues({zerosLike(k)}, addReads);
  Tile read = dotRowsAgain(k, sums[0]) * decays.fromStart * keyScale;
  Tile dk = addTo(total, scaleRows(sums[0], -decays.fromStart * beta));
  sums = sumOverValues({zerosLike(k), zerosLike(decays.whole)}, addWrites);
  Tile written = dotRowsAgain(k, sums[0]) * decays.toEnd * keyScale;
  Scalar carried = sums[1] * decays.whole;
  dk = dk + scaleRows(sums[0], decays.toEnd);

  // Within the chunk: all of F and then all of L, for the same reason.
  Builder &builder = k.getBuilder();
  Type type = k.getElementType();
  auto getOverlaps = [&] {
    return again(builder, [&] { return computeOverlaps(keys); });
  };
  auto weigh = [&](Tile products) {
    return again(builder, [&] { return decays.getMatrix() * products; });
  };
  auto addScores = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {contract(slice.dOutput, slice.u.t(), sums[0])};
  };
  auto addOverlaps = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    Tile given = sums[1] + dotRows(widen(slice.w), slice.v);
    return {contract(slice.w, slice.u.t(), sums[0]), given};
  };
  sums = sumOverValues({zerosForPairs(k)}, addScores);
  Tile f = scaleRows(lowerPart(weigh(sums[0])), queryScale);
  Tile fromState = queriesFromState ? queriesFromState - read * beta : Tile();
  Tile pairs = strictLowerPart(f * getOverlaps().qk);
  dk = Narrowed(f.t(), type).times(q, dk);

  sums = sumOverValues({zerosForPairs(k), zerosLike(beta)}, addOverlaps);
  Tile l = strictLowerPart(-weigh(sums[0]));
  Tile e = scaleRows(l, beta);
  Narrowed bothWays(scaleColumns(e + e.t(), keyScale), type);
  setAside(bothWays.get().values);
  Tile solved = scaleColumns(l * getOverlaps().kk, keyScale);
  Gates dGates{.beta = sums[1] - read + sum(solved) * keyScale};
  if (fromState) {
    pairs = scaleColumns(pairs, keyScale) + scaleRows(solved, beta * keyScale);
    dGates.g = carried + sumAcross(pairs, fromState, written, type);
  }
  return {bothWays.times(k, dk), dGates};
}

Tile differentiateNorm(Tile x, Tile gradient) {
  Tile norm = inverseNorm(x);
  Tile along = dotRowsAgain(x, gradient) * norm * norm;
  return gradient - scaleRows(widenAgain(x), along);
}

Tile differentiateScaling(Tile x, Tile gradient, Tile scale, bool normalized) {
  return scaleRows(normalized ? differentiateNorm(x, gradient) : gradient,
                   scale);
}

} // namespace gdn::build
