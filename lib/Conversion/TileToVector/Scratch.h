// How tiles lie in scratch: what plan-scratch and the lowering agree on.

#ifndef GDN_LIB_CONVERSION_TILETOVECTOR_SCRATCH_H
#define GDN_LIB_CONVERSION_TILETOVECTOR_SCRATCH_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace gdn::cpu {

/// On an op with stored results: the byte offset of each result.
inline constexpr llvm::StringLiteral kScratchAttr = "cpu.scratch";
/// The offset of a scalar among a loop's results.
inline constexpr int64_t kNotStored = -1;
/// In bytes. Every offset is a multiple of it.
inline constexpr int64_t kCacheLine = 64;

inline bool isTile(mlir::Value value) {
  return mlir::isa<mlir::RankedTensorType>(value.getType());
}

inline llvm::ArrayRef<int64_t> getShape(mlir::Value tile) {
  return mlir::cast<mlir::ShapedType>(tile.getType()).getShape();
}

/// The scalar type that holds an element of `type` in a register. The 16-bit
/// floats are `i16`: as floats, LLVM may move them through library calls.
mlir::Type getRegisterType(mlir::Type type);

/// The buffer of a stored tile: row-major, with `i1` as a byte, and perhaps
/// with padding after each row.
mlir::MemRefType getBufferType(mlir::Type tile);

/// The size of that buffer, rounded up to `kCacheLine`.
int64_t getBufferBytes(mlir::Type tile);

} // namespace gdn::cpu

#endif // GDN_LIB_CONVERSION_TILETOVECTOR_SCRATCH_H
