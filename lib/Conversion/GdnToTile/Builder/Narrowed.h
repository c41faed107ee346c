// Computed matrices as the operands of products.
//
// f16 has so small a range that a state would overflow it and a gradient would
// vanish. So a power of two first brings each row's largest magnitude into
// [2^14, 2^15), and is undone in f32. The other types need no such factor.
//
// Where 16 bits are too few, a matrix is a sum of terms, each of which holds
// what rounding left of those before it.

#ifndef GDN_CONVERSION_GDNTOTILE_BUILDER_NARROWED_H
#define GDN_CONVERSION_GDNTOTILE_BUILDER_NARROWED_H

#include "Builder/Tile.h"

namespace gdn::build {

/// A matrix that stands for `values` times `factors`, which run along one of
/// its axes and may be absent.
struct Scaled {
  Tile values, factors = {};

  Scaled t() const { return {values.t(), factors}; }
};

/// The largest first.
using Terms = Tiles;

struct Precision {
  /// f32 needs only one term.
  Precision(mlir::Type type, int64_t wanted)
      : type(type), terms(type.isF32() ? 1 : wanted) {}

  mlir::Type type;
  int64_t terms;
};

Terms split(Tile x, Precision precision);
/// Leaves out the products of two small terms.
Tile dotTerms(llvm::ArrayRef<Tile> lhs, llvm::ArrayRef<Tile> rhs,
              Tile accumulator = {});

/// An f32 matrix as the left operand of a product.
class Narrowed {
public:
  Narrowed(Tile x, mlir::Type type, int64_t terms = 1);

  /// `rhs` may have several terms too.
  Tile times(llvm::ArrayRef<Tile> rhs, Tile accumulator = {}) const;
  const Terms &getTerms() const { return operand; }
  /// The first term, with a factor for each row.
  Scaled get() const { return {operand.front(), down}; }

  static bool needsFactors(mlir::Type type) { return type.isF16(); }

private:
  Terms operand;
  Tile up, down;
};

/// The product of two matrices whose factors run along the axis that is summed.
Tile contract(const Scaled &lhs, const Scaled &rhs, Tile accumulator);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BUILDER_NARROWED_H
