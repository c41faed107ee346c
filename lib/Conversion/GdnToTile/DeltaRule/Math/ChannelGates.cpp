#include "DeltaRule/Math/ChannelGates.h"

#include "Builder/Tags.h"
#include "Decays/GateSums.h"

using namespace mlir;

namespace gdn::build {
namespace {

struct ChannelDecays {
  ChannelDecays(Tile g, Type operandType)
      : isRounded(!operandType.isF32()), g(g), sums(g, isRounded) {
    Builder &builder = g.getBuilder();
    int64_t size = g.getShape()[0];
    Tile next = iota(builder, size) + 1;
    fromStart = {filled(builder, size, next.getElementType(), 0), next};
    toEnd = {next, filled(builder, size, next.getElementType(), size)};
  }

  /// y[last]. It compounds over a document, so it has the gates as they are.
  Tile getWhole() const { return exp(sum(g.t())); }

  bool isRounded;
  Tile g;
  GateSums sums;
  /// Those of y and r.
  TokenRanges fromStart, toEnd;
};

} // namespace

static Tile zeros(Builder &builder, ArrayRef<int64_t> shape) {
  return filled(builder, shape, builder.getF32Type(), 0.0);
}

Factors factorizeByChannel(const Keys &keys, const RowScales &scales,
                           const Gates &gates, const Precisions &precisions) {
  Builder &builder = gates.g.getBuilder();
  Type type = keys.k.getElementType();
  ChannelDecays decays(gates.g, type);
  Tile k = keys.k.toF32();
  Tiles pairs = decayedDot({keys.q.toF32(), k}, k, gates.g, decays.isRounded);
  // All the decay is in the pairs and the operands, and none in the vectors.
  Decays none(zeros(builder, gates.beta.getShape()));
  Factors factors = factorize(scales, {.kk = pairs[1], .qk = pairs[0]}, none,
                              gates.beta, precisions);

  // The factors that f16 needs are each of one token, and join its vector.
  auto decay = [&](Tile x, const TokenRanges &ranges, Tile &vector) {
    auto narrow = [=, sums = decays.sums](int64_t terms) {
      return Narrowed(x.toF32() * sums.getDecays(ranges), type, terms);
    };
    Scaled first = narrow(1).get();
    if (first.factors)
      vector = vector * first.factors;
    KeyOperand operand{first.values};
    if (decays.isRounded)
      operand.further = [=] {
        return again(x.getBuilder(), [&] { return narrow(2).getTerms()[1]; });
      };
    return operand;
  };
  factors.decayed = {decay(keys.q, decays.fromStart, factors.query),
                     decay(keys.k, decays.fromStart, factors.read),
                     decay(keys.k, decays.toEnd, factors.write)};
  factors.decay = decays.getWhole();
  return factors;
}

/// colsum(Z * dZ).
static Tile dotChannels(const ValueSlice &slice) {
  Tile products = slice.state.values.toF32() * slice.dState.values.toF32();
  if (slice.state.factors)
    products = scaleRows(products, slice.state.factors * slice.dState.factors);
  return sum(products.t());
}

ChannelGradients differentiateByChannel(const Keys &keys,
                                        const RowScales &scales,
                                        const Gates &gates,
                                        ValueSum sumOverValues) {
  Builder &builder = gates.g.getBuilder();
  ArrayRef<int64_t> shape = gates.g.getShape();
  Tile square = zeros(builder, {shape[0], shape[0]});
  Tile wide = zeros(builder, shape);
  enum : uint8_t { Scores, Overlaps, Recalls, Reads, Writes, States, Values };
  Tiles sums = sumOverValues(
      {square, square, wide, wide, wide, zeros(builder, shape[1]),
       zeros(builder, shape[0])},
      [](const ValueSlice &slice, Tiles sums) -> Tiles {
        return {
            slice.addScores(sums[Scores]),   slice.addOverlaps(sums[Overlaps]),
            slice.addRecalls(sums[Recalls]), slice.addReads(sums[Reads]),
            slice.addWrites(sums[Writes]),   sums[States] + dotChannels(slice),
            sums[Values] + slice.dotValues()};
      });

  Tile q = scaleRows(keys.q.toF32(), scales.query);
  Tile k = scaleRows(keys.k.toF32(), scales.key);
  Tile b = scaleRows(k, gates.beta);
  ChannelDecays decays(gates.g, keys.k.getElementType());
  Tile y = decays.sums.getDecays(decays.fromStart);
  Tile dq = y * sums[Recalls], db = -y * sums[Reads];
  Tile dg = columns(decays.getWhole() * sums[States], shape[0]);
  dg = decays.sums.differentiate(decays.fromStart, fma(q, dq, b * db), dg);
  Tile dk = decays.sums.getDecays(decays.toEnd) * sums[Writes];
  dg = decays.sums.differentiate(decays.toEnd, k * dk, dg);

  Tiles primed = decayedDotBackward(
      {q, b}, k, gates.g, {sums[Scores], strictLowerPart(-sums[Overlaps])},
      decays.isRounded);
  db = db + primed[1];
  dk = dk + primed[2] + scaleRows(db, gates.beta);
  return {{scaleRows(dq + primed[0], scales.query), scaleRows(dk, scales.key)},
          {dg + primed[3], sums[Values] + sum(k * db)}};
}

} // namespace gdn::build
