#include "DeltaRule/Math/Gradients.h"

#include "Builder/Tags.h"

using namespace mlir;

namespace gdn::build {

static Tile dotRows(Tile a, Tile b) { return sum(a.toF32() * b.toF32()); }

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

static Share getShare(Tile x, Tile products, Tile factors) {
  Tile gradient = scaleRows(products, factors);
  return {gradient, dotRows(widenAgain(x), gradient)};
}

Tile ValueSlice::dotStates() const {
  Tile products = dotRows(state.values, dState.values);
  return state.factors ? products * state.factors * dState.factors : products;
}

Tile ValueSlice::dotValues() const { return dotRows(widen(w), v); }

Overlaps ChunkGradients::getOverlaps() const {
  return again(keys.k.getBuilder(), [&] { return computeOverlaps(keys); });
}

Tile ChunkGradients::weigh(Tile products) const {
  return products * again(products.getBuilder(), [&] {
           return scaleColumns(decays.getMatrix(),
                               ofWriters(scales.key, factors.beta));
         });
}

Tile ChunkGradients::getF(Tile weighedScores) const {
  return lowerPart(scaleRows(weighedScores, scales.query));
}

Tile ChunkGradients::getE(Tile weighedOverlaps) const {
  return strictLowerPart(
      scaleRows(weighedOverlaps, -factors.beta * scales.key));
}

Share ChunkGradients::throughRecalls(Tile recalls) const {
  return getShare(keys.q, recalls, factors.query);
}

Share ChunkGradients::throughReads(Tile reads) const {
  return getShare(keys.k, reads, -factors.beta * factors.read);
}

Share ChunkGradients::throughWrites(Tile writes) const {
  return getShare(keys.k, writes, ofWriters(factors.write, factors.beta));
}

Tile ChunkGradients::sumAcross(Tile pairs, Tile later, Tile earlier) const {
  Builder &builder = pairs.getBuilder();
  Tile token = iota(builder, pairs.getShape()[0]);
  Tile isBefore = columns(token) < rows(token);
  // These terms cancel, and scaled f16 keeps three more bits than bf16.
  Type type = keys.k.getElementType().isF32() ? Type(builder.getF32Type())
                                              : builder.getF16Type();
  Scaled narrowed = Narrowed(strictLowerPart(pairs), type).get().t();
  Tile ones = select(isBefore, filled(builder, {}, type, 1.0), 0.0);
  Tile partial = widen({dot(ones, narrowed.values), narrowed.factors});
  return sum(select(isBefore, columns(earlier), partial + columns(later)));
}

std::pair<Share, Tile> ChunkGradients::throughReadsWithBeta(Tile reads) const {
  Tile fromState = dotRows(widenAgain(keys.k), reads) * factors.read;
  return {{throughReads(reads).gradient, -factors.beta * fromState}, fromState};
}

Tile ChunkGradients::differentiateBeta(Tile values, Tile fromState,
                                       Tile solved) const {
  return values - fromState - sum(strictLowerPart(solved)) * scales.key;
}

Factors factorizeAsIfWriting(const RowScales &scales, const Overlaps &overlaps,
                             const Decays &decays, Tile beta,
                             const Precisions &precisions) {
  Tile kk = select(equal(columns(beta), 0.0), 0.0, overlaps.kk);
  Factors factors = factorize(scales, {kk, overlaps.qk}, decays,
                              oneWhereZero(beta), precisions);
  factors.write = ofWriters(factors.write, beta);
  return factors;
}

Tile getDiagonal(Tile overlaps) {
  Tile token = iota(overlaps.getBuilder(), overlaps.getShape()[0]);
  return sum(select(equal(rows(token), columns(token)), overlaps, 0.0));
}

Tile divideByBeta(Tile diagonal, Tile beta) {
  return diagonal / oneWhereZero(beta);
}

Tile differentiateNorm(Tile x, Tile gradient) {
  Tile norm = inverseNorm(x);
  Tile along = dotRows(widenAgain(x), gradient) * norm * norm;
  return gradient - scaleRows(widenAgain(x), along);
}

} // namespace gdn::build
