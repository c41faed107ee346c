#include "DeltaRuleGradients.h"

#include "RoleScope.h"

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

/// For a matrix whose factors run along its columns.
static Tile widen(const Scaled &x) {
  Tile values = x.values.toF32();
  return x.factors ? scaleColumns(values, x.factors) : values;
}

static Decays findDecays(const Gates &gates) {
  return inRole(gates.g.getBuilder(), kGatesRole,
                [&] { return Decays(gates.g); });
}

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
  Decays decays = findDecays(gates);
  Tile fromState = dotRows(q, sums[1]) * decays.fromStart * scales.query;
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
  Decays decays = findDecays(gates);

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
  Tile dk = addTo(total, scaleRows(sums[0], -decays.fromStart * beta));
  Tile written = dotRows(k, sums[1]) * decays.toEnd * keyScale;
  Scalar carried = sums[2] * decays.whole;
  dk = dk + scaleRows(sums[1], decays.toEnd);

  // Within the chunk.
  Builder &builder = k.getBuilder();
  std::optional<RoleScope> role(std::in_place, builder, kPairsRole);
  sums =
      sumOverValues({zerosForPairs(k), zerosForPairs(k), zerosLike(beta)},
                    [&](const ValueSlice &slice, Tiles sums) -> Tiles {
                      Tile given = inRole(builder, kKeysRole, [&] {
                        return sums[2] + dotRows(widen(slice.w), slice.v);
                      });
                      return {contract(slice.dOutput, slice.u.t(), sums[0]),
                              contract(slice.w, slice.u.t(), sums[1]), given};
                    });
  Tile f = scaleRows(lowerPart(decays.getMatrix() * sums[0]), queryScale);
  Tile l = strictLowerPart(-decays.getMatrix() * sums[1]);
  Tile e = scaleRows(l, beta);
  Type type = k.getElementType();
  Narrowed scores(f.t(), type);
  Narrowed overlaps(scaleColumns(e + e.t(), keyScale), type);
  role.reset();
  dk = overlaps.times(k, scores.times(q, dk));

  role.emplace(builder, kPairsRole);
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
