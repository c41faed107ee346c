// Sums whose terms are products that need not be rounded: `tile.fuse`.

#ifndef GDN_DIALECT_TILE_IR_FUSEDSUMS_H
#define GDN_DIALECT_TILE_IR_FUSEDSUMS_H

#include "gdn/Dialect/Tile/IR/Roles.h"

namespace gdn::tile {

/// The products, if `op` is such a sum.
inline mlir::arith::MulFOp getFusedProducts(ReduceOp op) {
  if (op.getKind() != ReduceKind::Add || !op->hasAttr(kFuseAttr))
    return nullptr;
  return op.getInput().getDefiningOp<mlir::arith::MulFOp>();
}

/// The two matrices, if it sums along their rows and they have one 16-bit type,
/// which suits tensor cores. Otherwise empty.
inline llvm::SmallVector<mlir::Value, 2> getNarrowFactors(ReduceOp op) {
  mlir::arith::MulFOp products = getFusedProducts(op);
  if (!products || op.getAxis() != 1)
    return {};
  auto lhs = products.getLhs().getDefiningOp<mlir::arith::ExtFOp>();
  auto rhs = products.getRhs().getDefiningOp<mlir::arith::ExtFOp>();
  if (!lhs || !rhs || lhs.getIn().getType() != rhs.getIn().getType())
    return {};
  return {lhs.getIn(), rhs.getIn()};
}

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_FUSEDSUMS_H
