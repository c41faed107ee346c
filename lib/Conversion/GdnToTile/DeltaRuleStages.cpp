#include "DeltaRuleStages.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// A sum of gates as two floats. One float near -6400 resolves only 5e-4, which
/// would blur the weak gates that follow strong ones.
struct GateSum {
  Tile high, low;

  template <typename Function>
  GateSum map(Function function) const {
    return {function(high), function(low)};
  }
  GateSum asRows() const { return {rows(high), rows(low)}; }
  GateSum asColumns() const { return {columns(high), columns(low)}; }
  Tile operator-(const GateSum &other) const {
    return (high - other.high) + (low - other.low);
  }
};

/// Splits off a multiple of 2^-10. Sums of those are exact in any order.
GateSum splitGate(Tile g) {
  constexpr double kRounder = 0x1.8p13;
  Tile high = (g + kRounder) - kRounder;
  return {high, g - high};
}

} // namespace

Tile lowerPart(Tile x) {
  Tile token = iota(x.getBuilder(), x.getShape()[0]);
  return select(columns(token) <= rows(token), x, 0.0);
}

Tile strictLowerPart(Tile x) {
  Tile token = iota(x.getBuilder(), x.getShape()[0]);
  return select(columns(token) < rows(token), x, 0.0);
}

Overlaps computeOverlaps(const Keys &keys, Scalar scale, bool normalize) {
  auto [q, k] = keys;
  Tile one =
      filled(k.getBuilder(), k.getShape()[0], scale.getElementType(), 1.0);
  Tile keyScale = normalize ? inverseNorm(k) : one;
  Tile queryScale = (normalize ? inverseNorm(q) : one) * scale;
  return {dot(k, k.t()), dot(q, k.t()), keyScale, queryScale};
}

Decays computeDecays(Tile g) {
  GateSum gates = splitGate(g);
  GateSum c = gates.map(cumsum), last = gates.map(sum);
  return {.between = exp(c.asRows() - c.asColumns()),
          .fromStart = exp(c.high + c.low),
          .toEnd = exp(last - c),
          .whole = exp(last.high + last.low)};
}

Factors factorize(const Overlaps &overlaps, const Gates &gates,
                  Type operandType) {
  auto [kk, qk, keyScale, queryScale] = overlaps;
  Decays decays = computeDecays(gates.g);
  Tile between = scaleColumns(decays.between, keyScale);
  Tile p = lowerPart(scaleRows(between * qk, queryScale));
  Tile t = inverseOfUnitLower(scaleRows(between * kk, gates.beta * keyScale),
                              /*allowTf32=*/!operandType.isF32());
  return {.t = t.to(operandType),
          .p = p.to(operandType),
          .beta = gates.beta,
          .read = decays.fromStart * keyScale,
          .query = decays.fromStart * queryScale,
          .write = decays.toEnd * keyScale,
          .decay = decays.whole};
}

Tile Step::solve(const Narrowed &state, Tile v) const {
  Tile known = scaleColumns(state.times(keys.k.t()), factors.read);
  Tile surprise = scaleColumns(v.t().toF32() - known, factors.beta);
  return narrow(surprise).times(factors.t.t());
}

Tile Step::readOut(const Narrowed &state, Tile uT) const {
  Narrowed written = narrow(uT);
  return written.times(factors.p.t(),
                       scaleColumns(state.times(keys.q.t()), factors.query));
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
