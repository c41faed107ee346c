// Decides the layouts of the tiles that have a reason to want one.

#ifndef GDN_CONVERSION_TILETOTILEGPU_LAYOUTINFERENCE_H
#define GDN_CONVERSION_TILETOTILEGPU_LAYOUTINFERENCE_H

#include "gdn/Dialect/TileGpu/IR/Layouts.h"

namespace gdn::tilegpu {

class LayoutInference {
public:
  /// Takes the body of a kernel or of a role.
  LayoutInference(mlir::Block &body, int64_t warps);

  /// Writes layouts into the types of the fixed tiles: results of products,
  /// sums, loops and branches, and what is computed from them elementwise. The
  /// others are free: cheap to make in any layout. Operands may not agree
  /// afterwards.
  void run() { infer(body); }

  /// For a tile that must have some layout, and has no reason to choose.
  LayoutAttr getDefault(TileType type) const;
  /// The layout that `op` needs of its input.
  LayoutAttr getInputLayout(tile::ReduceOp op) const;

private:
  bool isRole() const { return mlir::isa<RoleOp>(body.getParentOp()); }
  void infer(mlir::Block &block);
  void infer(mlir::scf::ForOp loop);
  void infer(mlir::scf::IfOp branch);
  LayoutAttr inferResult(mlir::Operation *op) const;

  mlir::Block &body;
  int64_t warps;
  /// Tensor cores then set the pattern, and otherwise global memory does.
  bool hasProducts;
  /// Elements in 16 bytes of the narrowest type that is loaded or stored.
  int64_t run16 = 1;
};

} // namespace gdn::tilegpu

#endif // GDN_CONVERSION_TILETOTILEGPU_LAYOUTINFERENCE_H
