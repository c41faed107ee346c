// The tilegpu dialect. TileGpuOps.td documents it.

#ifndef GDN_DIALECT_TILEGPU_IR_TILEGPU_H
#define GDN_DIALECT_TILEGPU_IR_TILEGPU_H

#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/IR/TensorEncoding.h"

#include "gdn/Dialect/TileGpu/IR/TileGpuDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuTypes.h.inc"

namespace gdn::tilegpu {

inline constexpr int64_t kLanes = 32;
/// On a kernel: the shared memory that it needs.
inline constexpr llvm::StringLiteral kSharedBytesAttr = "tilegpu.shared_bytes";
/// On an emitted function: the threads of its block.
inline constexpr llvm::StringLiteral kThreadsAttr = "tilegpu.threads";

/// Whether `buffer` is one slot for a tile like `tile`, in whatever layout.
bool holds(mlir::Type buffer, mlir::Type tile);

} // namespace gdn::tilegpu

#define GET_OP_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuOps.h.inc"

namespace gdn::tilegpu {

/// The allocation that a buffer or a slot is part of.
AllocOp getAllocation(mlir::Value buffer);

/// Checks that each buffer of `kernel` has an allocation, and with `placed`
/// that `tilegpu-plan-shared-memory` has run.
mlir::LogicalResult verifyBuffers(tile::KernelOp kernel, bool placed);

} // namespace gdn::tilegpu

#endif // GDN_DIALECT_TILEGPU_IR_TILEGPU_H
