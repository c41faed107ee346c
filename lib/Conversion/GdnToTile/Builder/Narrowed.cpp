#include "Builder/Narrowed.h"

using namespace mlir;

namespace gdn::build {

Terms split(Tile x, Precision precision) {
  Terms terms{x.to(precision.type)};
  while (std::ssize(terms) < precision.terms) {
    x = x - terms.back().toF32();
    terms.push_back(x.to(precision.type));
  }
  return terms;
}

Tile dotTerms(ArrayRef<Tile> lhs, ArrayRef<Tile> rhs, Tile accumulator) {
  // The small ones first, since tensor cores truncate their sums.
  for (Tile term : llvm::reverse(lhs.drop_front()))
    accumulator = dot(term, rhs.front(), accumulator);
  for (Tile term : llvm::reverse(rhs))
    accumulator = dot(lhs.front(), term, accumulator);
  return accumulator;
}

Narrowed::Narrowed(Tile x, Type type, int64_t terms) {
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
  operand = split(x, {type, terms});
}

Tile Narrowed::times(ArrayRef<Tile> rhs, Tile accumulator) const {
  if (!up)
    return dotTerms(operand, rhs, accumulator);
  if (accumulator)
    accumulator = scaleRows(accumulator, up);
  return scaleRows(dotTerms(operand, rhs, accumulator), down);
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
