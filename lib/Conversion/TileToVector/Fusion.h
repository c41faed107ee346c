// Which tiles of a kernel are stored, and which are fused into their reader.

#ifndef GDN_LIB_CONVERSION_TILETOVECTOR_FUSION_H
#define GDN_LIB_CONVERSION_TILETOVECTOR_FUSION_H

#include "Emitter.h"

#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace gdn::cpu {

/// The `arith.extf` that is the only user of `load`, if there is one. The two
/// run as one op, so the narrow tile is never stored.
mlir::arith::ExtFOp getWidening(tile::LoadOp load);

/// How many of a matrix's first rows matter, if all that follows from it row by
/// row ends in slices of so many, or for a slice in stores. Otherwise null.
mlir::OpFoldResult getLiveRows(mlir::Value matrix);
/// The same in the function that has the kernel's `scalars`.
mlir::Value emitLiveRows(Emitter &emit, const mlir::IRMapping &scalars,
                         mlir::Value matrix);

/// Whether dots of few rows read `load` where it lies. A copy would cost more
/// than they do.
bool isReadInPlace(tile::LoadOp load);

/// Fuses a tile whenever that computes none of its elements twice, or they cost
/// no more than a load.
class Fusion {
public:
  using Readers = llvm::SmallSetVector<mlir::Operation *, 2>;

  explicit Fusion(tile::KernelOp kernel);

  bool isFused(mlir::Operation *op) const { return fused.contains(op); }

  /// The ops that fetch elements of `tile` as they run: its users, with each
  /// fused one replaced by its own readers.
  Readers getReaders(mlir::Value tile) const;

private:
  bool needsBuffer(mlir::OpOperand &use) const;
  bool canFuse(mlir::Operation *op) const;

  /// The readers of each fused op.
  llvm::DenseMap<mlir::Operation *, Readers> fused;
};

} // namespace gdn::cpu

#endif // GDN_LIB_CONVERSION_TILETOVECTOR_FUSION_H
