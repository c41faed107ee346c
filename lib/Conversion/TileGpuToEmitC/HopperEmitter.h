// Spells out the ops of HopperOps.td.

#ifndef GDN_CONVERSION_TILEGPUTOEMITC_HOPPEREMITTER_H
#define GDN_CONVERSION_TILEGPUTOEMITC_HOPPEREMITTER_H

#include "CudaWriter.h"

namespace gdn::tilegpu {

class HopperEmitter {
public:
  explicit HopperEmitter(CudaWriter &writer) : writer(writer) {}

  /// Returns whether `op` is one of those. A role is only noted.
  bool tryToEmit(mlir::Operation *op);

  /// Sends each warp to its role, and returns the warps of the block.
  int64_t emitRoles(llvm::function_ref<void(mlir::Block &)> emitBody);

private:
  void emit(ChannelOp op);
  void emit(WgmmaOp op);
  void emit(WgmmaWaitOp op);
  void emitBulkCopy(tile::AccessOpInterface op, mlir::Value buffer,
                    mlir::Value channel);

  /// The two parameters for the map that `op` needs.
  llvm::SmallVector<mlir::Value, 2> getTensorMap(tile::AccessOpInterface op,
                                                 SharedType buffer);
  /// Opens a branch for `count` warps from `first`, and leaves the builder in
  /// it.
  mlir::emitc::IfOp branchOn(mlir::Value warp, int64_t first, int64_t count);

  CudaWriter &writer;
  llvm::SmallVector<RoleOp> roles;
  llvm::MapVector<mlir::Attribute, llvm::SmallVector<mlir::Value, 2>> maps;
};

} // namespace gdn::tilegpu

#endif // GDN_CONVERSION_TILEGPUTOEMITC_HOPPEREMITTER_H
