#include "DeltaRule/Math/Stages.h"

#include "Builder/Tags.h"

using namespace mlir;

namespace gdn::build {

/// Of an operand that is summed over tokens.
static constexpr int64_t kTerms = 2;
/// With two, a beta of 1.999 can leave an error of 0.05 in a state. The reverse
/// walk takes two all the same, and one of P, for want of shared memory.
static constexpr int64_t kInverseTerms = 3;

Tile lowerPart(Tile x) {
  Tile token = iota(x.getBuilder(), x.getShape()[0]);
  return select(columns(token) <= rows(token), x, 0.0);
}

Tile strictLowerPart(Tile x) {
  Tile token = iota(x.getBuilder(), x.getShape()[0]);
  return select(columns(token) < rows(token), x, 0.0);
}

Tile inverseNorm(Tile x) {
  constexpr double kEpsilon = 1e-6;
  x = x.toF32();
  return rsqrt(sum(x * x) + kEpsilon);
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

Precisions Precisions::choose(Type operandType, bool backward) {
  Type type = operandType.isF16() ? BFloat16Type::get(operandType.getContext())
                                  : operandType;
  return {{type, kInverseTerms},
          backward ? Precision(operandType, 1) : Precision(type, kTerms)};
}

Factors factorize(const RowScales &scales, const Overlaps &overlaps,
                  const Decays &decays, Tile beta,
                  const Precisions &precisions) {
  auto [keyScale, queryScale] = scales;
  auto [kk, qk] = overlaps;
  Tile between = scaleColumns(decays.getMatrix(), keyScale);
  Terms p = split(lowerPart(scaleRows(between * qk, queryScale)), precisions.p);
  Tile t = inverseOfUnitLower(scaleRows(between * kk, beta * keyScale));
  return collectFactors(scales, decays, beta, split(t, precisions.t), p);
}

Factors collectFactors(const RowScales &scales, const Decays &decays, Tile beta,
                       const Terms &t, const Terms &p) {
  return {.t = t,
          .p = p,
          .beta = beta,
          .read = decays.fromStart * scales.key,
          .query = decays.fromStart * scales.query,
          .write = decays.toEnd * scales.key,
          .decay = decays.whole};
}

/// `x` as the left operand of a product with `rhs`.
static Terms splitFor(const Terms &rhs, Tile x) {
  return split(x, {rhs.front().getElementType(), kTerms});
}

static Terms transpose(const Terms &terms) {
  return llvm::map_to_vector(terms, [](Tile term) { return term.t(); });
}

static Terms getTerms(const KeyOperand &x) {
  return x.further ? Terms{x.first, x.further()} : Terms{x.first};
}

Step Step::take(Index first, Index count, const Keys &own) const {
  auto takeOwn = [&](Tile x) {
    return takeRows(x, first, own.k.getShape()[0], count);
  };
  Step part{own, factors};
  part.factors.p = llvm::map_to_vector(factors.p, takeOwn);
  for (auto vector : {&Factors::beta, &Factors::read, &Factors::query})
    part.factors.*vector = takeOwn(factors.*vector);
  if (factors.decayed)
    part.factors.decayed = {{takeOwn(factors.decayed->query.first)},
                            {takeOwn(factors.decayed->read.first)},
                            {}};
  return part;
}

Tile Step::getSurprise(const Narrowed &state, Tile v) const {
  Tile known =
      scaleColumns(state.times(getOperands().read.first.t()), factors.read);
  return scaleColumns(v.t().toF32() - known, factors.beta);
}

Tile Step::solve(Tile surprise) const {
  return dotTerms(splitFor(factors.t, surprise), transpose(factors.t));
}

Tile Step::recallRemainder(Tile state) const {
  Type type = keys.q.getElementType();
  if (!type.isBF16())
    return {};
  // Rounding is symmetric. Had this narrowed Z itself, NVRTC would keep the
  // result for the later products, and there is no room for both terms.
  AgainScope scope(state.getBuilder());
  return dot((state + (-state).to(type).toF32()).to(type),
             getOperands().query.first.t());
}

Tile Step::recall(const Narrowed &state, Tile remainder) const {
  return state.times(getOperands().query.first.t(), remainder);
}

Tile Step::weighRecalled(Tile recalled) const {
  return scaleColumns(recalled, factors.query);
}

Tile Step::readOut(Tile uT, Tile fromState) const {
  return dotTerms(splitFor(factors.p, uT), transpose(factors.p), fromState);
}

Tile Step::carry(Tile state, Tile uT) const {
  return narrow(scaleColumns(uT, factors.write), kTerms)
      .times(getTerms(getOperands().write), decay(state));
}

Tile Step::retreat(Tile dState, const Narrowed &leaving, Tile dOutput,
                   function_ref<void(Tile wT)> use) const {
  Tile fromState =
      scaleColumns(leaving.times(getOperands().write.first.t()), factors.write);
  Tile total = dotTerms(dOutput.t(), factors.p, fromState);
  Tile wT = dotTerms(splitFor(factors.t, total),
                     ArrayRef(factors.t).take_front(kTerms));
  if (use)
    use(wT);
  Tile dvT = differentiateValues(wT);
  dState = narrow(scaleColumns(dvT, -factors.read), kTerms)
               .times(getTerms(getOperands().read), decay(dState));
  return narrow(scaleColumns(dOutput.t().toF32(), factors.query))
      .times(getOperands().query.first, dState);
}

} // namespace gdn::build
