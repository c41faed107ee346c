// Branches whose condition seldom holds: `tile.rare`.

#ifndef GDN_DIALECT_TILE_IR_RAREBRANCHES_H
#define GDN_DIALECT_TILE_IR_RAREBRANCHES_H

#include "gdn/Dialect/Tile/IR/Tile.h"

namespace gdn::tile {

inline constexpr llvm::StringLiteral kRareAttr = "tile.rare";

/// Whether `op` is in the first region of such a branch.
inline bool isRare(mlir::Operation *op) {
  for (; auto branch = op->getParentOfType<mlir::scf::IfOp>(); op = branch)
    if (branch->hasAttr(kRareAttr) &&
        branch.getThenRegion().isAncestor(op->getParentRegion()))
      return true;
  return false;
}

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_RAREBRANCHES_H
