// Transposes every matrix of a kernel.

#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Dialect/Tile/IR/Upright.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

namespace gdn::tile {
#define GEN_PASS_DEF_MIRROR
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

bool isMatrix(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile && tile.getRank() == 2;
}

void transposeType(Value value) {
  if (!isMatrix(value.getType()))
    return;
  auto type = cast<RankedTensorType>(value.getType());
  value.setType(type.clone({type.getDimSize(1), type.getDimSize(0)}));
}

/// Keeps `op` as it is, between transposes.
void shield(Operation *op) {
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isMatrix(operand.get().getType()))
      operand.set(TransposeOp::create(builder, op->getLoc(), operand.get()));
  builder.setInsertionPointAfter(op);
  for (Value result : op->getResults())
    if (isMatrix(result.getType())) {
      auto mirrored = TransposeOp::create(builder, op->getLoc(), result);
      result.replaceAllUsesExcept(mirrored, mirrored);
    }
}

/// The operands of `op` are mirrored already.
void mirror(Operation *op) {
  auto upright = dyn_cast_if_present<BoolAttr>(op->removeAttr(kUprightAttr));
  if ((upright && upright.getValue() && op->getNumRegions() == 0) ||
      isa<AccessOpInterface, DecayedDotOp, DecayedDotBackwardOp, SliceOp,
          TriInverseOp, arith::ConstantOp>(op))
    return shield(op);

  if (auto dot = dyn_cast<DotOp>(op)) {
    Value lhs = dot.getLhs();
    dot.getLhsMutable().assign(dot.getRhs());
    dot.getRhsMutable().assign(lhs);
  } else if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    broadcast.setAxis(1 - broadcast.getAxis());
  } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
    if (isMatrix(reduce.getInput().getType()))
      reduce.setAxis(1 - reduce.getAxis());
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    llvm::for_each(loop.getRegionIterArgs(), transposeType);
  }
  llvm::for_each(op->getResults(), transposeType);
}

struct Mirror : gdn::tile::impl::MirrorBase<Mirror> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (!kernel.getMirror())
      return markAllAnalysesPreserved();
    kernel.setMirror(false);
    SmallVector<Operation *> ops;
    kernel.getBodyRegion().walk<WalkOrder::PreOrder>(
        [&](Operation *op) { ops.push_back(op); });
    llvm::for_each(ops, mirror);
  }
};

} // namespace
