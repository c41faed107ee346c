#include "DeltaRuleStages.h"

#include "DeltaRuleInputs.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// exp(-100) resets any state, and 64 such gates still add up exactly.
constexpr double kLowestGate = -100;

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
  g = max(g, kLowestGate);
  Tile high = (g + kRounder) - kRounder;
  return {high, g - high};
}

/// An f32 matrix as the left operand of a product. For f16, whose range is
/// small, a power of two first brings each row's largest magnitude into
/// [2^14, 2^15), and is undone on the accumulator.
class Narrowed {
public:
  Narrowed(Tile x, Type type) {
    if (type.isF16()) {
      // Rows below 2^-36 share one factor, lest it overflow the accumulator.
      constexpr int64_t kBias = 127, kTop = 14, kLowest = kBias - 36;
      Builder &builder = x.getBuilder();
      Tile bits = maximum(abs(x)).as(builder.getI32Type());
      Tile exponent = max((bits >> 23) & 0xff, kLowest);
      up = ((2 * kBias + kTop - exponent) << 23).as(builder.getF32Type());
      down = ((exponent - kTop) << 23).as(builder.getF32Type());
      x = scaleRows(x, up);
    }
    operand = x.to(type);
  }

  Tile times(Tile rhs, Tile accumulator = {}) const {
    if (!up)
      return dot(operand, rhs, accumulator);
    if (accumulator)
      accumulator = scaleRows(accumulator, up);
    return scaleRows(dot(operand, rhs, accumulator), down);
  }

private:
  Tile operand, up, down;
};

} // namespace

Overlaps computeOverlaps(Tile q, Tile k, Scalar scale, bool normalize) {
  Tile one =
      filled(k.getBuilder(), k.getShape()[0], scale.getElementType(), 1.0);
  Tile keyScale = normalize ? inverseNorm(k) : one;
  Tile queryScale = (normalize ? inverseNorm(q) : one) * scale;
  return {dot(k, k.t()), dot(q, k.t()), keyScale, queryScale};
}

Factors factorize(const Overlaps &overlaps, Tile g, Tile beta,
                  Type operandType) {
  GateSum gates = splitGate(g);
  GateSum c = gates.map(cumsum), last = gates.map(sum);
  Tile y = exp(c.high + c.low);
  Tile rowScale = beta * overlaps.keyScale;

  // Above the diagonal this overflows, and is masked or ignored.
  Tile decay = scaleColumns(exp(c.asRows() - c.asColumns()), overlaps.keyScale);
  Tile token = iota(g.getBuilder(), g.getShape()[0]);
  Tile p = select(columns(token) <= rows(token),
                  scaleRows(decay * overlaps.qk, overlaps.queryScale), 0.0);
  Tile t = inverseOfUnitLower(scaleRows(decay * overlaps.kk, rowScale),
                              /*allowTf32=*/!operandType.isF32());
  return {.a = scaleColumns(t, beta).to(operandType),
          .p = p.to(operandType),
          .read = y * overlaps.keyScale,
          .query = y * overlaps.queryScale,
          .write = exp(last - c) * overlaps.keyScale,
          .decay = exp(last.high + last.low)};
}

Step advance(Tile z, Tile q, Tile k, Tile v, const Factors &f) {
  auto narrow = [&](Tile x) { return Narrowed(x, k.getElementType()); };
  Narrowed state = narrow(z);
  // Finishing D before O starts keeps a GPU thread within its registers.
  Tile known = scaleColumns(state.times(k.t()), f.read);
  Tile d = narrow(v.t().toF32() - known).times(f.a.t());
  Narrowed delta = narrow(d), written = narrow(scaleColumns(d, f.write));
  Tile output = delta.times(f.p.t(), scaleColumns(state.times(q.t()), f.query));
  return {output, written.times(k, z * f.decay)};
}

} // namespace gdn::build
