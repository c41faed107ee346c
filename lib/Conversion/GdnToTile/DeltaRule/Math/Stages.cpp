#include "DeltaRule/Math/Stages.h"

#include "Builder/Tags.h"

#include <numbers>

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

static Tile invertSquare(Tile square) {
  constexpr double kEpsilon = 1e-6;
  return rsqrt(square + kEpsilon);
}

Tile inverseNorm(Tile x) { return invertSquare(dotRows(x, x)); }

RowScales computeScales(const Keys &keys, Scalar scale, bool normalize) {
  auto [q, k] = keys;
  Tile one =
      filled(k.getBuilder(), k.getShape()[0], scale.getElementType(), 1.0);
  Tile kk = dotRows(k, k), qq = dotRows(q, q);
  Tile key = normalize ? invertSquare(kk) : one;
  Tile query = (normalize ? invertSquare(qq) : one) * scale;
  Tile keySquare = kk * key * key;
  return {key, query, keySquare,
          qq * query * query * keySquare * (1.0 / double(k.getShape()[1]))};
}

Overlaps computeOverlaps(const Keys &keys) {
  return {dot(keys.k, keys.k.t()), dot(keys.q, keys.k.t()),
          [keys] { return computeOverlaps(keys); }};
}

Decays::Decays(Tile g) {
  // Splits off a multiple of 2^-10. Sums of those are exact in any order.
  constexpr double kRounder = 0x1.8p13;
  Tile coarse = (g + kRounder) - kRounder, fine = g - coarse;
  high = cumsum(coarse);
  low = cumsum(fine);
  Scalar lastHigh = sum(coarse), lastLow = sum(fine);
  fromStart = exp(high + low);
  binary = (high + low) * std::numbers::log2e;
  toEnd = exp((lastHigh - high) + (lastLow - low));
  whole = exp(lastHigh + lastLow);
}

Tile Decays::getMatrix(Type operandType) const {
  if (!operandType.isF32())
    return exp2(rows(binary) - columns(binary));
  return exp((rows(high) - columns(high)) + (rows(low) - columns(low)));
}

Precisions Precisions::choose(Type operandType, bool backward) {
  Type type = operandType.isF16() ? BFloat16Type::get(operandType.getContext())
                                  : operandType;
  return {{type, kInverseTerms},
          backward ? Precision(operandType, 1) : Precision(type, kTerms),
          operandType.isBF16()};
}

Tiles Reserve::whenCrowded(ArrayRef<Tile> usual,
                           function_ref<Tiles()> then) const {
  return rarely(0.0 < crowded, then, [&] { return Tiles(usual); });
}

/// 1, 2, 3, ... in f32.
static Tile countTokens(Builder &builder, int64_t size) {
  return iota(builder, size).toF32() + 1.0;
}

static Tile isCrowded(Scalar crowded, int64_t size) {
  return double(size) - crowded < countTokens(crowded.getBuilder(), size);
}

Tile Reserve::ofCrowded(Tile x) const {
  return select(rows(isCrowded(crowded, x.getShape()[0]), x.getShape()[1]), x,
                0.0);
}

/// A row of L over its diagonal holds the cosines with the keys so far, and
/// their fourth powers count those that are nearly equal. Each such key adds
/// the same rounding errors again, and a beta near two damps none of them.
/// Gives how many tokens there are from each one that has too many.
static Tile markCrowded(Tile l, Tile diagonal) {
  constexpr double kMostWrites = 2.5;
  int64_t size = l.getShape()[0];
  Tile squares = l * l;
  Tile limit = diagonal * diagonal * diagonal * min(2.0 - diagonal, 1.0);
  Tile isMarked =
      (limit * kMostWrites < dotRows(squares, squares)) & (0.0 < abs(diagonal));
  return select(isMarked, double(size + 1) - countTokens(l.getBuilder(), size),
                0.0);
}

/// The rounding of Z enters an output as if the query had a usual direction.
/// Varied queries are marked only as a chunk's first, one time in 30. One that
/// is not marked adds little to the error of its chunk. A key that is hardly
/// written says little of Z, and counts less.
static Tile markOrthogonal(Tile p, Tile beta, Tile usualSquare,
                           Tile fromStart) {
  constexpr double kLeastShare = 1.0 / 24, kFullBeta = 1.0 / 8;
  Builder &builder = p.getBuilder();
  // Here a thread has two tokens, and with P the columns of sixteen.
  std::optional<SameRoleScope> role(beta);
  Tile weights = min(abs(beta) * (1 / kFullBeta), 1.0);
  Tile least = countTokens(builder, p.getShape()[0]) * kLeastShare * fromStart;
  least = least * least;
  role.reset();
  p = scaleColumns(p, weights);
  Tile zero = filled(builder, least.getShape(), p.getElementType(), 0.0);
  return select(dotRows(p, p) < least * usualSquare, 1.0, zero);
}

Factors factorize(const RowScales &scales, const Overlaps &overlaps,
                  const Decays &decays, Tile beta,
                  const Precisions &precisions) {
  auto getBetween = [=] {
    return lowerPart(
        scaleColumns(decays.getMatrix(precisions.t.type), scales.key));
  };
  auto getP = [=](Tile between, Tile qk) {
    return scaleRows(between * qk, scales.query);
  };
  // T inverts this, but with ones on its diagonal.
  auto getL = [=](Tile between, Tile kk) {
    return scaleRows(between * kk, beta * scales.key);
  };
  Tile between = getBetween(), wide = getP(between, overlaps.qk);
  if (!precisions.isAdaptive) {
    Terms p = split(wide, precisions.p);
    Tile t = inverseOfUnitLower(getL(between, overlaps.kk));
    return collectFactors(scales, decays, beta, split(t, precisions.t), p);
  }

  Type type = precisions.t.type;
  Tile p = wide.to(type);
  Tile orthogonal =
      markOrthogonal(wide, beta, scales.usualSquare, decays.fromStart);
  Tile l = getL(between, overlaps.kk);
  Tile marks = markCrowded(l, beta * scales.keySquare);
  // Other roles can use the vectors while this one inverts.
  Factors factors = collectFactors(scales, decays, beta, {}, {p});
  auto [t, crowded] = overlaps.inverse.value_or(RoughInverse{
      inverseOfUnitLower(l, /*tf32=*/true).to(type), maximum(marks)});
  factors.t = {t};

  auto further = [=](Precision all, auto getRemainder) {
    return [=] {
      SameRoleScope role(p);
      AgainScope scope(t.getBuilder());
      Tile between = getBetween();
      Tile remainder = getRemainder(between, overlaps.again());
      return split(Reserve{crowded}.ofCrowded(remainder),
                   {type, all.terms - 1});
    };
  };
  auto getRestOfT = [=](Tile between, const Overlaps &overlaps) {
    Tile exact = inverseOfUnitLower(getL(between, overlaps.kk));
    return exact - t.toF32();
  };
  auto getRestOfP = [=, isRough = overlaps.areRough](Tile between,
                                                     const Overlaps &overlaps) {
    Tile exact = getP(between, overlaps.qk);
    return exact - (isRough ? p : exact.to(type)).toF32();
  };
  factors.reserve = {.crowded = crowded,
                     .t = further(precisions.t, getRestOfT),
                     .p = further(precisions.p, getRestOfP),
                     .orthogonal = orthogonal,
                     .anyOrthogonal = maximum(orthogonal)};
  return factors;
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

static Terms transpose(const Terms &terms) {
  return llvm::map_to_vector(terms, [](Tile term) { return term.t(); });
}

/// `accumulator` plus `x` times a [C, C] matrix, which is the sum of `rhs` and,
/// if there is a `reserve`, of what `getFurther` builds.
static Tile sumOverTokens(const Summand &x, const Terms &rhs,
                          const Reserve &reserve,
                          function_ref<Terms()> getFurther,
                          Tile accumulator = {}) {
  if (!reserve)
    return dotTerms(x.getTerms(), rhs, accumulator);
  Tile high = x.first;
  auto addFirst = [&](Tile total) { return dot(high, rhs.front(), total); };
  auto addFurther = [&] {
    Terms further = getFurther();
    ArrayRef<int64_t> shape = high.getShape();
    Tile mask = columns(isCrowded(reserve.crowded, shape[1]), shape[0]);
    Tile low = select(mask, x.getRest(), 0.0).to(high.getElementType());
    // T's second term also mends the rough inverse, so it is not always small.
    Tile total = further.size() > 1 ? dot(low, further.front(), accumulator)
                                    : accumulator;
    // Last, or ptxas would keep the first term in registers for its next use.
    return dot(low, rhs.front(), dotTerms(high, further, total));
  };
  if (accumulator)
    return addFirst(reserve.whenCrowded(
        accumulator, [&] { return Tiles{addFurther()}; })[0]);
  // A product that starts from nothing needs no registers cleared.
  return rarely(
      0.0 < reserve.crowded, [&] { return Tiles{addFirst(addFurther())}; },
      [&] { return Tiles{addFirst({})}; })[0];
}

Step Step::take(Index first, Index count, const Keys &own) const {
  auto takeOwn = [=, size = own.k.getShape()[0]](Tile x) {
    return takeRows(x, first, size, count);
  };
  Step part{own, factors};
  part.factors.p = llvm::map_to_vector(factors.p, takeOwn);
  for (auto vector : {&Factors::beta, &Factors::read, &Factors::query})
    part.factors.*vector = takeOwn(factors.*vector);
  if (std::optional<KeyOperands> &decayed = part.factors.decayed)
    for (KeyOperand *x : {&decayed->query, &decayed->read}) {
      x->first = takeOwn(x->first);
      if (x->further)
        x->further = [=, all = x->further] { return takeOwn(all()); };
    }
  if (Reserve &reserve = part.factors.reserve) {
    reserve.orthogonal = takeOwn(reserve.orthogonal);
    reserve.p = [=, all = reserve.p] {
      return llvm::map_to_vector(all(), takeOwn);
    };
  }
  return part;
}

/// `state` times the transpose of `k`. T magnifies the differences between the
/// roundings of crowded keys.
static Tile readState(const Step &step, const Narrowed &state,
                      const KeyOperand &k) {
  Tile product = state.times(k.first.t());
  const Reserve &reserve = step.factors.reserve;
  if (!reserve || !k.further)
    return product;
  return reserve.whenCrowded(
      product, [&] { return Tiles{state.times(k.further().t(), product)}; })[0];
}

Summand Step::getSurprise(const Narrowed &state, Tile v) const {
  Tile known = readState(*this, state, getOperands().read);
  Tile read = columns(factors.read, known.getShape()[0]);
  return Summand::of(
      scaleColumns(fma(-known, read, v.t().toF32()), factors.beta),
      factors.t.front().getElementType());
}

Tile Step::solve(const Summand &surprise) const {
  return sumOverTokens(surprise, transpose(factors.t), factors.reserve,
                       [&] { return transpose(factors.reserve.t()); });
}

Tile Step::recallRemainder(Tile state) const {
  Builder &builder = state.getBuilder();
  Tile q = getOperands().query.first;
  Type type = q.getElementType();
  if (!type.isBF16())
    return {};
  auto compute = [&] {
    // Rounding is symmetric. Had this narrowed Z itself, NVRTC would keep the
    // result for the later products, and there is no room for both terms.
    AgainScope scope(builder);
    Tile negated = (-state).to(type);
    Tile lost = dot((state + negated.toF32()).to(type), q.t());
    auto further = getOperands().query.further;
    return further ? lost - dot(negated, further().t()) : lost;
  };
  const Reserve &reserve = factors.reserve;
  if (!reserve)
    return compute();
  Tile isTaken = 0.0 < columns(reserve.orthogonal, state.getShape()[0]);
  Tile none = filled(builder, isTaken.getShape(), state.getElementType(), 0.0);
  return rarely(
      0.0 < reserve.anyOrthogonal,
      [&] { return Tiles{select(isTaken, compute(), none)}; },
      [&] { return Tiles{none}; })[0];
}

Tile Step::recall(const Narrowed &state, Tile remainder) const {
  Tile recalled = state.times(getOperands().query.first.t(), remainder);
  return factors.reserve ? recalled.to(keys.q.getElementType()) : recalled;
}

Tile Step::weighRecalled(Tile recalled) const {
  // A sum that starts from -0 would take its sign from later tokens' zeros.
  ArrayRef<int64_t> shape = recalled.getShape();
  return fma(recalled.toF32(), columns(factors.query, shape[0]),
             filled(recalled.getBuilder(), shape,
                    factors.query.getElementType(), 0.0));
}

Tile Step::readOut(Tile uT, Tile fromState) const {
  Tile oT = sumOverTokens(
      Summand::of(uT, factors.p.front().getElementType()), transpose(factors.p),
      factors.reserve, [&] { return transpose(factors.reserve.p()); },
      fromState);
  // So would one that a CPU flushes to -0 on the way.
  return keys.k.getElementType().isF32() ? oT + 0.0 : oT;
}

/// `state` after its decay, plus `x` times `k`. No token of the chunk sees the
/// result, so all take a second term if one does.
static Tile update(const Step &step, Tile state, Tile x, const KeyOperand &k) {
  const Reserve &reserve = step.factors.reserve;
  if (!reserve) {
    Narrowed narrowed = step.narrow(x, kTerms);
    Terms terms = k.further ? Terms{k.first, k.further()} : Terms{k.first};
    return narrowed.times(terms, step.decay(state));
  }
  Type type = k.first.getElementType();
  Tile high = x.to(type);
  state = step.decay(state);
  auto addLow = [&]() -> Tiles {
    Tile total = dot((x - high.toF32()).to(type), k.first, state);
    return {k.further ? dot(high, k.further(), total) : total};
  };
  return dot(high, k.first, reserve.whenCrowded(state, addLow)[0]);
}

Tile Step::carry(Tile state, Tile uT) const {
  return update(*this, state, scaleColumns(uT, factors.write),
                getOperands().write);
}

Tile Step::retreat(Tile dState, const Narrowed &leaving, Tile dOutput,
                   function_ref<void(Tile wT)> use) const {
  Tile fromState = scaleColumns(readState(*this, leaving, getOperands().write),
                                factors.write);
  Tile total = dotTerms(dOutput.t(), factors.p, fromState);
  Tile wT = sumOverTokens(
      Summand::of(total, factors.t.front().getElementType()),
      Terms(ArrayRef(factors.t).take_front(kTerms)), factors.reserve,
      [&] { return Terms{factors.reserve.t().front()}; });
  if (use)
    use(wT);
  dState = update(*this, dState, scaleColumns(wT, factors.beta * -factors.read),
                  getOperands().read);
  return narrow(scaleColumns(dOutput.t().toF32(), factors.query))
      .times(getOperands().query.first, dState);
}

} // namespace gdn::build
