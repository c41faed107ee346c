// The tile dialect. TileOps.td documents it.

#ifndef GDN_DIALECT_TILE_IR_TILE_H
#define GDN_DIALECT_TILE_IR_TILE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace gdn::tile {

/// Every size of a tile is a multiple of this.
inline constexpr int64_t kSizeMultiple = 16;
/// The most that any back end gains from alignment, in bytes.
inline constexpr int64_t kMaxAlignment = 16;
/// Every kernel receives this many grid extents.
inline constexpr int kGridRank = 3;

/// Whether a memref may hold elements of this type.
bool isStorable(mlir::Type element);
bool hasTileShape(mlir::Type type);
mlir::LogicalResult verifyAccess(mlir::Operation *op);

} // namespace gdn::tile

#include "gdn/Dialect/Tile/IR/TileDialect.h.inc"
#include "gdn/Dialect/Tile/IR/TileEnums.h.inc"
#include "gdn/Dialect/Tile/IR/TileInterfaces.h.inc"

#define GET_OP_CLASSES
#include "gdn/Dialect/Tile/IR/TileOps.h.inc"

namespace gdn::tile {

// The attributes of arguments and results; Tile_Dialect explains each.
inline constexpr llvm::StringLiteral kNameAttr = "tile.name";
inline constexpr llvm::StringLiteral kStridedAttr = "tile.strided";
inline constexpr llvm::StringLiteral kInPlaceAttr = "tile.in_place";
inline constexpr llvm::StringLiteral kAlignmentAttr = "tile.alignment";
inline constexpr llvm::StringLiteral kOwnLengthAttr = "tile.own_length";
// Those of workspaces, kernels and their ops.
inline constexpr llvm::StringLiteral kEdgesAttr = "tile.edges";
inline constexpr llvm::StringLiteral kRolesAttr = "tile.roles";
inline constexpr llvm::StringLiteral kRoleAttr = "tile.role";

/// The `tile.name` of an argument or result, or else "arg0", "result0", ...
std::string getArgumentName(mlir::func::FuncOp function, unsigned index);
std::string getResultName(mlir::func::FuncOp function, unsigned index);

/// The alignment in bytes that any dense tensor of this type has at every row.
/// A host argument without `tile.strided` must have it, and a last stride of 1.
int64_t getNaturalAlignment(mlir::ShapedType type);

/// The `tile.alignment` of a kernel's memref, or else its element's size.
int64_t getAlignment(mlir::Value memory);

/// Whether some op stores or adds to this memref of a kernel.
bool isWritten(mlir::Value memory);

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_TILE_H
