// Which of a kernel's warps run which of its ops.

#ifndef GDN_DIALECT_TILE_IR_ROLES_H
#define GDN_DIALECT_TILE_IR_ROLES_H

#include "gdn/Dialect/Tile/IR/Tile.h"

namespace gdn::tile {

/// The warps that issue a wgmma together, and that share a register count.
inline constexpr int64_t kGroupWarps = 4;
/// Roles of these names take the matrices that loops move, without any tag.
inline constexpr llvm::StringLiteral kLoadRole = "load", kStoreRole = "store";
/// Ops that differ in this attribute are not merged. It marks work that costs
/// a GPU less to repeat than its result costs to keep in registers.
inline constexpr llvm::StringLiteral kAgainAttr = "tile.again";
/// On a GPU, the result of an op with this attribute waits in shared memory.
inline constexpr llvm::StringLiteral kAsideAttr = "tile.aside";
/// On a kernel, this lets `tile-fuse-multiply-adds` change its rounding.
inline constexpr llvm::StringLiteral kFuseAttr = "tile.fuse";

struct Role {
  llvm::StringRef name;
  int64_t warps = 1;
  /// For each thread. Zero leaves all roles an equal share.
  int64_t registers = 0;
};

/// Empty if the kernel has none, or if they are malformed.
llvm::SmallVector<Role> getRoles(KernelOp kernel);
void setRoles(KernelOp kernel, llvm::ArrayRef<Role> roles);
mlir::LogicalResult verifyRoles(KernelOp kernel);

/// The registers that each thread of a block of `warps` starts with.
int64_t getLaunchRegisters(int64_t warps);

/// Scalars, constants, views of a tile and control flow take none, since each
/// role that needs them repeats them.
bool takesRole(mlir::Operation *op);

/// The position of the role that runs `op`, if it takes one: that of its tag,
/// or of a load or a store, or else the first.
std::optional<unsigned> findRole(mlir::Operation *op,
                                 llvm::ArrayRef<Role> roles);

/// Whether `op` multiplies 16-bit matrices with 16 rows for each of `warps`,
/// and those make whole groups.
bool suitsWarpGroups(DotOp op, int64_t warps);

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_ROLES_H
