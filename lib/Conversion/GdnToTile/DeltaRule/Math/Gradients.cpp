#include "DeltaRule/Math/Gradients.h"

#include "Builder/Tags.h"

using namespace mlir;

namespace gdn::build {

/// q and k are widened for each use, and not kept so.
static Tile widenAgain(Tile x) {
  return again(x.getBuilder(), [&] { return x.toF32(); });
}

/// For a matrix whose factors run along its columns.
static Tile widen(const Scaled &x) {
  Tile values = x.values.toF32();
  return x.factors ? scaleColumns(values, x.factors) : values;
}

static Tile oneWhereZero(Tile beta) {
  return select(equal(beta, 0.0), 1.0, beta);
}

/// `factors`, but zero for the tokens that write nothing.
static Tile ofWriters(Tile factors, Tile beta) {
  return select(equal(beta, 0.0), 0.0, factors);
}

static Overlaps ofWriters(const Overlaps &overlaps, Tile beta) {
  return {select(equal(columns(beta), 0.0), 0.0, overlaps.kk), overlaps.qk,
          [=] { return ofWriters(overlaps.again(), beta); }};
}

static Share getShare(Tile x, Tile products, Tile factors, Tile total = {}) {
  if (!total) {
    Tile gradient = scaleRows(products, factors);
    return {gradient, dotRows(widenAgain(x), gradient)};
  }
  Tile paths = dotRows(widenAgain(x), products) * factors;
  return {fma(products, rows(factors, x.getShape()[1]), total.toF32()), paths};
}

Tile ValueSlice::dotStates() const {
  Tile products = dotRows(state.values, dState.values);
  return state.factors ? products * state.factors * dState.factors : products;
}

Tile ValueSlice::dotValues() const {
  return dotRows(w.factors ? widen(w) : w.values, v);
}

Overlaps ChunkGradients::getOverlaps() const {
  return again(keys.k.getBuilder(), [&] { return computeOverlaps(keys); });
}

Tile ChunkGradients::getWeights() const {
  return again(keys.k.getBuilder(), [&] {
    return scaleColumns(decays.getMatrix(keys.k.getElementType()),
                        ofWriters(scales.key, factors.beta));
  });
}

Tile ChunkGradients::getF(Tile weighedScores) const {
  AgainScope scope(weighedScores.getBuilder());
  return lowerPart(scaleRows(weighedScores, scales.query));
}

Tile ChunkGradients::getE(Tile weighedOverlaps) const {
  return strictLowerPart(
      scaleRows(weighedOverlaps, -factors.beta * scales.key));
}

Share ChunkGradients::throughRecalls(Tile recalls, Tile total) const {
  return getShare(keys.q, recalls, factors.query, total);
}

Share ChunkGradients::throughReads(Tile reads, Tile total) const {
  return getShare(keys.k, reads, -factors.beta * factors.read, total);
}

Share ChunkGradients::throughWrites(Tile writes, Tile total) const {
  return getShare(keys.k, writes, ofWriters(factors.write, factors.beta),
                  total);
}

Tile ChunkGradients::sumAcross(Tile pairs, Tile later, Tile earlier) const {
  Builder &builder = keys.k.getBuilder();
  Tile token = iota(builder, keys.k.getShape()[0]);
  auto isBefore = [&] {
    return again(builder, [&] { return columns(token) < rows(token); });
  };
  if (!pairs)
    return sum(select(isBefore(), columns(earlier), columns(later)));
  // The paths cancel, so one 16-bit term would be too few.
  Type type = keys.k.getElementType().isF32() ? Type(builder.getF32Type())
                                              : builder.getBF16Type();
  Terms terms = split(pairs, {type, 2});
  for (Tile &term : terms)
    term = term.t();
  Tile ones = select(isBefore(), filled(builder, {}, type, 1.0), 0.0);
  Tile partial = dotTerms(ones, terms);
  if (!later)
    return sum(select(isBefore(), 0.0, partial));
  return sum(select(isBefore(), columns(earlier), partial + columns(later)));
}

std::pair<Share, Tile> ChunkGradients::throughReadsWithBeta(Tile reads,
                                                            Tile total) const {
  Tile fromState = dotRows(widenAgain(keys.k), reads) * factors.read;
  return {{throughReads(reads, total).gradient, -factors.beta * fromState},
          fromState};
}

Tile ChunkGradients::sumSolved(Tile solved) const {
  return sum(strictLowerPart(solved)) * scales.key;
}

PairOperands::PairOperands(const Keys &keys, Tile f, Tile e)
    : keys(keys), f(f, keys.k.getElementType()) {
  if (!e)
    return;
  fT.emplace(f.t(), keys.k.getElementType());
  bothWays.emplace(e + e.t(), keys.k.getElementType());
  // dK starts only when dQ has left the registers.
  setAside(bothWays->get().values);
}

Factors factorizeAsIfWriting(const RowScales &scales, const Overlaps &overlaps,
                             const Decays &decays, Tile beta,
                             const Precisions &precisions) {
  RowScales own = scales;
  own.keySquare = ofWriters(scales.keySquare, beta);
  Factors factors = factorize(own, ofWriters(overlaps, beta), decays,
                              oneWhereZero(beta), precisions);
  factors.write = ofWriters(factors.write, beta);
  return factors;
}

Tile divideByBeta(Tile diagonal, Tile beta) {
  return diagonal / oneWhereZero(beta);
}

Tile differentiateNorm(Tile x, Tile gradient) {
  Tile norm = inverseNorm(x);
  Tile along = dotRows(widenAgain(x), gradient) * norm * norm;
  return fma(widenAgain(x), rows(-along, x.getShape()[1]), gradient);
}

} // namespace gdn::build
