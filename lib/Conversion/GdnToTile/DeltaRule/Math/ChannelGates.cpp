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

static Overlaps getPairs(const Keys &keys, Tile g, bool rounded) {
  Tile k = keys.k.toF32();
  Tiles pairs = decayedDot({keys.q.toF32(), k}, k, g, rounded);
  return {.kk = pairs[1], .qk = pairs[0], .areRough = rounded};
}

/// A GPU has no registers for the unrounded products of all channels at once.
static Overlaps getExactPairsInSlices(const Keys &keys, Tile g) {
  constexpr int64_t kWidth = 16;
  Builder &builder = g.getBuilder();
  int64_t size = g.getShape()[0], channels = g.getShape()[1];
  if (channels <= kWidth)
    return getPairs(keys, g, /*rounded=*/false);
  // The slices need a copy of the gates, which only this branch should make.
  Tile floored = max(g, kLowestGate);
  auto addSlice = [&](Index first, Tiles sums) -> Tiles {
    auto take = [&](Tile x) {
      return takeRows(x.t(), first, kWidth, index(builder, kWidth)).t();
    };
    Overlaps pairs = getPairs({take(keys.q), take(keys.k)}, take(floored),
                              /*rounded=*/false);
    return {sums[0] + pairs.kk, sums[1] + pairs.qk};
  };
  Tile none = zeros(builder, {size, size});
  Tiles sums = loop(index(builder, channels), kWidth, {none, none}, addSlice);
  return {.kk = sums[0], .qk = sums[1]};
}

Factors factorizeByChannel(const Keys &keys, const RowScales &scales,
                           const Gates &gates, const Precisions &precisions) {
  Builder &builder = gates.g.getBuilder();
  Type type = keys.k.getElementType();
  ChannelDecays decays(gates.g, type);
  auto decay = [type, sums = decays.sums](Tile x, const TokenRanges &ranges,
                                          int64_t terms = 1) {
    return Narrowed(x.toF32() * sums.getDecays(ranges), type, terms);
  };
  Scaled query = decay(keys.q, decays.fromStart).get();
  Scaled read = decay(keys.k, decays.fromStart).get();
  // All the decay is in the pairs and the operands, and none in the vectors.
  RowScales decayed = scales;
  decayed.usualSquare = dotRows(query.values, query.values) * scales.query *
                        scales.query * scales.keySquare *
                        (1.0 / double(keys.k.getShape()[1]));
  // A GPU has no registers to hold these while it decays an operand.
  Overlaps pairs = getPairs(keys, gates.g, precisions.isAdaptive);
  pairs.again = [keys, g = gates.g] { return getExactPairsInSlices(keys, g); };
  Decays none(zeros(builder, gates.beta.getShape()));
  Factors factors = factorize(decayed, pairs, none, gates.beta, precisions);
  Scaled write = decay(keys.k, decays.toEnd).get();

  // The factors that f16 needs are each of one token, and join its vector.
  auto finish = [&](const Scaled &first, Tile &vector, Tile x,
                    const TokenRanges &ranges, const Reserve &reserve) {
    if (first.factors)
      vector = vector * first.factors;
    auto further = [=] {
      AgainScope scope(x.getBuilder());
      Tile term = decay(x, ranges, 2).getTerms()[1];
      return reserve ? reserve.ofCrowded(term) : term;
    };
    return decays.isRounded ? KeyOperand{first.values, further}
                            : KeyOperand{first.values};
  };
  // Only what a token reads must not depend on whether a later one is crowded.
  factors.decayed = {
      finish(query, factors.query, keys.q, decays.fromStart, {}),
      finish(read, factors.read, keys.k, decays.fromStart, factors.reserve),
      finish(write, factors.write, keys.k, decays.toEnd, {})};
  factors.decay = decays.getWhole();
  return factors;
}

/// colsum(Z * dZ).
static Tile dotChannels(const ValueSlice &slice) {
  Tile state = slice.state.values.toF32();
  if (slice.state.factors)
    state = scaleRows(state, slice.state.factors * slice.dState.factors);
  return dotRows(state.t(), slice.dState.values.toF32().t());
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
  // A GPU has no registers to keep K until each product that needs B.
  Tile b = setAside(scaleRows(k, gates.beta));
  ChannelDecays decays(gates.g, keys.k.getElementType());
  Tile y = decays.sums.getDecays(decays.fromStart);
  Tile dq = y * sums[Recalls], db = -y * sums[Reads];
  Tile dg = columns(decays.getWhole() * sums[States], shape[0]);
  dg = decays.sums.differentiate(decays.fromStart, fma(q, dq, b * db), dg);
  Tile dk = decays.sums.getDecays(decays.toEnd) * sums[Writes];
  dg = decays.sums.differentiate(decays.toEnd, k * dk, dg);

  // With repeated keys, products of bf16 would miss the accuracy of f16.
  Tiles primed = decayedDotBackward(
      {q, b}, k, gates.g, {sums[Scores], strictLowerPart(-sums[Overlaps])},
      keys.k.getElementType().isBF16());
  db = db + primed[1];
  dk = dk + primed[2] + scaleRows(db, gates.beta);
  return {{scaleRows(dq + primed[0], scales.query), scaleRows(dk, scales.key)},
          {dg + primed[3], sums[Values] + dotRows(k, db)}};
}

} // namespace gdn::build
