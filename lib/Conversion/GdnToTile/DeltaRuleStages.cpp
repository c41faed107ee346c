#include "DeltaRuleStages.h"

using namespace mlir;

namespace gdn::build {

Tile lowerPart(Tile x) {
  Tile token = iota(x.getBuilder(), x.getShape()[0]);
  return select(columns(token) <= rows(token), x, 0.0);
}

Tile strictLowerPart(Tile x) {
  Tile token = iota(x.getBuilder(), x.getShape()[0]);
  return select(columns(token) < rows(token), x, 0.0);
}

RowScales computeScales(const Keys &keys, Scalar scale, bool normalize) {
  auto [q, k] = keys;
  Tile one =
      filled(k.getBuilder(), k.getShape()[0], scale.getElementType(), 1.0);
  return {normalize ? inverseNorm(k) : one,
          (normalize ? inverseNorm(q) : one) * scale};
}

Overlaps computeOverlaps(const Keys &keys) {
  return {dot(keys.k, keys.k.t()), dot(keys.q, keys.k.t())};
}

Decays::Decays(Tile g) {
  // Splits off a multiple of 2^-10. Sums of those are exact in any order.
  constexpr double kRounder = 0x1.8p13;
  Tile coarse = (g + kRounder) - kRounder, fine = g - coarse;
  high = cumsum(coarse);
  low = cumsum(fine);
  Scalar lastHigh = sum(coarse), lastLow = sum(fine);
  fromStart = exp(high + low);
  toEnd = exp((lastHigh - high) + (lastLow - low));
  whole = exp(lastHigh + lastLow);
}

Tile Decays::getMatrix() const {
  return exp((rows(high) - columns(high)) + (rows(low) - columns(low)));
}

Factors factorize(const RowScales &scales, const Overlaps &overlaps,
                  const Decays &decays, Tile beta, Type operandType) {
  auto [keyScale, queryScale] = scales;
  auto [kk, qk] = overlaps;
  Tile between = scaleColumns(decays.getMatrix(), keyScale);
  Tile p = lowerPart(scaleRows(between * qk, queryScale)).to(operandType);
  Tile t = inverseOfUnitLower(scaleRows(between * kk, beta * keyScale),
                              /*allowTf32=*/!operandType.isF32());
  return {.t = t.to(operandType),
          .p = p,
          .beta = beta,
          .read = decays.fromStart * keyScale,
          .query = decays.fromStart * queryScale,
          .write = decays.toEnd * keyScale,
          .decay = decays.whole};
}

Narrowed Step::getSurprise(const Narrowed &state, Tile v) const {
  Tile known = scaleColumns(state.times(keys.k.t()), factors.read);
  return narrow(scaleColumns(v.t().toF32() - known, factors.beta));
}

Tile Step::solve(const Narrowed &surprise) const {
  return surprise.times(factors.t.t());
}

Tile Step::recall(const Narrowed &state) const {
  return scaleColumns(state.times(keys.q.t()), factors.query);
}

Tile Step::readOut(Tile recalled, Tile uT) const {
  return narrow(uT).times(factors.p.t(), recalled);
}

Tile Step::carry(Tile state, Tile uT) const {
  return narrow(scaleColumns(uT, factors.write))
      .times(keys.k, state * factors.decay);
}

Tile Step::solveBack(const Narrowed &dState, Tile dOutput) const {
  Tile fromState = scaleColumns(dState.times(keys.k.t()), factors.write);
  return narrow(dot(dOutput.t(), factors.p, fromState)).times(factors.t);
}

Tile Step::differentiateValues(Tile wT) const {
  return scaleColumns(wT, factors.beta);
}

Tile Step::carryBack(Tile dState, Tile dOutput, Tile dvT) const {
  dState = narrow(scaleColumns(dvT, -factors.read))
               .times(keys.k, dState * factors.decay);
  return narrow(scaleColumns(dOutput.t().toF32(), factors.query))
      .times(keys.q, dState);
}

} // namespace gdn::build
