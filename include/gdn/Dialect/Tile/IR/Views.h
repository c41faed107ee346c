// Facts about the memref views of a host function.

#ifndef GDN_DIALECT_TILE_IR_VIEWS_H
#define GDN_DIALECT_TILE_IR_VIEWS_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace gdn::tile {

/// The dimensions of size 1 that `op` drops, going by the shapes. Upstream goes
/// by the strides, and picks the wrong ones when those are dynamic.
inline llvm::SmallBitVector getDroppedDims(mlir::memref::SubViewOp op) {
  llvm::ArrayRef<int64_t> kept = op.getType().getShape();
  llvm::SmallBitVector dropped;
  for (int64_t size : op.getStaticSizes()) {
    dropped.push_back(kept.empty() || kept.front() != size);
    if (!dropped.back())
      kept = kept.drop_front();
  }
  return dropped;
}

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_VIEWS_H
