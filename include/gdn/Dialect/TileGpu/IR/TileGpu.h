// The tilegpu dialect. TileGpuOps.td documents it.

#ifndef GDN_DIALECT_TILEGPU_IR_TILEGPU_H
#define GDN_DIALECT_TILEGPU_IR_TILEGPU_H

#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/IR/TensorEncoding.h"

#include "gdn/Dialect/TileGpu/IR/TileGpuDialect.h.inc"
#include "gdn/Dialect/TileGpu/IR/TileGpuInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuTypes.h.inc"

namespace gdn::tilegpu {

inline constexpr int64_t kLanes = 32;
inline constexpr int64_t kMaxSlots = 8;
/// On a kernel: the shared memory that it needs.
inline constexpr llvm::StringLiteral kSharedBytesAttr = "tilegpu.shared_bytes";
/// On an emitted function: the threads of its block.
inline constexpr llvm::StringLiteral kThreadsAttr = "tilegpu.threads";
/// On an emitted function: for each TensorMapInfo, its numbers in order.
inline constexpr llvm::StringLiteral kTensorMapsAttr = "tilegpu.tensor_maps";

/// Whether `buffer` is one slot for a tile like `tile`, in whatever layout.
bool holds(mlir::Type buffer, mlir::Type tile);

} // namespace gdn::tilegpu

#define GET_OP_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuOps.h.inc"

namespace gdn::tilegpu {

/// The allocation that a buffer or a slot is part of.
AllocOp getAllocation(mlir::Value buffer);

/// The warps that run `op`: those of its role, or else of its kernel.
int64_t getWarps(mlir::Operation *op);

/// Whether a kernel does nothing but store to this memref.
bool isOnlyStored(mlir::Value memory);

/// Checks that the sizes of each tile are powers of two.
mlir::LogicalResult verifyShapes(tile::KernelOp kernel);

/// Checks that each buffer of `kernel` has an allocation, and with `placed`
/// that `tilegpu-plan-shared-memory` has run.
mlir::LogicalResult verifyBuffers(tile::KernelOp kernel, bool placed);

} // namespace gdn::tilegpu

#endif // GDN_DIALECT_TILEGPU_IR_TILEGPU_H
