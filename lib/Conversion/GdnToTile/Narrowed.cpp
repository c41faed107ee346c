#include "Narrowed.h"

using namespace mlir;

namespace gdn::build {

Narrowed::Narrowed(Tile x, Type type) {
  if (needsFactors(type)) {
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

Tile Narrowed::times(Tile rhs, Tile accumulator) const {
  if (!up)
    return dot(operand, rhs, accumulator);
  if (accumulator)
    accumulator = scaleRows(accumulator, up);
  return scaleRows(dot(operand, rhs, accumulator), down);
}

Tile contract(const Scaled &lhs, const Scaled &rhs, Tile accumulator) {
  if (!lhs.factors && !rhs.factors)
    return dot(lhs.values, rhs.values, accumulator);
  // Such factors cannot be undone after the sum, so they go into one operand.
  Tile left = lhs.values.toF32();
  for (Tile factors : {lhs.factors, rhs.factors})
    if (factors)
      left = scaleColumns(left, factors);
  return Narrowed(left, rhs.values.getElementType())
      .times(rhs.values, accumulator);
}

} // namespace gdn::build
