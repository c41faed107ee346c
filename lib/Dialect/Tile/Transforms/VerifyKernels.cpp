// States which ops and types a kernel may hold, once for both back ends.

#include "gdn/Dialect/Tile/IR/Roles.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace gdn::tile {
#define GEN_PASS_DEF_VERIFYKERNELS
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

constexpr int64_t kMaxTileElements = int64_t(1) << 16;
constexpr int64_t kMaxInverseSize = 128;

/// Ops that only move or convert, and so also take 16-bit floats.
bool movesData(Operation *op) {
  return isa<LoadOp, StoreOp, DotOp, SliceOp, SplatOp, BroadcastOp, TransposeOp,
             memref::LoadOp, scf::ForOp, scf::IfOp, scf::YieldOp,
             arith::ConstantOp, arith::SelectOp, arith::ExtFOp,
             arith::TruncFOp>(op);
}

bool computes(Operation *op) {
  using namespace arith;
  return isa<ProgramIdOp, SpanOp, FindPieceOp, PoolSlotOp, AtomicAddOp,
             DecayedDotOp, DecayedDotBackwardOp, ReduceOp, CumsumOp,
             TriInverseOp, IotaOp, memref::DimOp, AddFOp, SubFOp, MulFOp,
             DivFOp, NegFOp, MaximumFOp, MinimumFOp, CmpFOp, SIToFPOp,
             BitcastOp, AddIOp, SubIOp, MulIOp, DivSIOp, RemSIOp, AndIOp, OrIOp,
             XOrIOp, ShLIOp, ShRSIOp, ShRUIOp, MinSIOp, MaxSIOp, CmpIOp,
             ExtSIOp, ExtUIOp, TruncIOp, IndexCastOp, math::ExpOp, math::Exp2Op,
             math::Log1pOp, math::RsqrtOp, math::AbsFOp, math::FmaOp,
             math::CountLeadingZerosOp>(op);
}

/// Ops for which an i1 is a truth value and not a number.
bool takesBooleans(Operation *op) {
  return movesData(op) ||
         isa<arith::CmpFOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp,
             arith::ExtUIOp>(op) ||
         (isa<arith::CmpIOp>(op) &&
          !getElementTypeOrSelf(op->getOperand(0)).isInteger(1));
}

LogicalResult verifyValue(Operation *op, Value value) {
  Type type = value.getType(), element = getElementTypeOrSelf(type);
  if (isa<MemRefType>(type)) {
    if (!isa<KernelOp>(value.getParentBlock()->getParentOp()) ||
        !isa<BlockArgument>(value))
      return op->emitOpError("cannot give a memref; a kernel uses only those "
                             "that it is passed");
    return success();
  }
  if (isa<ShapedType>(type)) {
    auto tile = dyn_cast<RankedTensorType>(type);
    if (!tile || tile.getEncoding() || !hasTileShape(tile) ||
        tile.getRank() < 1 || tile.getRank() > 2 || element.isIndex() ||
        llvm::max_element(tile.getShape())[0] > kMaxTileElements ||
        tile.getNumElements() > kMaxTileElements)
      return op->emitOpError("works on ")
             << type << ", which is no tile: that has one or two static sizes, "
             << "multiples of 16, and up to " << kMaxTileElements
             << " floats or integers";
  }
  if (!isStorable(element) && !element.isIndex() &&
      !element.isSignlessInteger(1))
    return op->emitOpError("works on ")
           << element << ", but kernels have f32, bf16, f16, i1, i32, i64 and "
           << "index";
  if (isa<BFloat16Type, Float16Type>(element) && !movesData(op))
    return op->emitOpError("cannot compute in ")
           << element << "; widen it with arith.extf first";
  if (element.isInteger(1) && !takesBooleans(op))
    return op->emitOpError("cannot compute in i1; widen it with arith.extui");
  return success();
}

LogicalResult verifyForm(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    if (!isa<IntegerAttr, FloatAttr, SplatElementsAttr>(constant.getValue()))
      return op->emitOpError("must hold one value for the whole tile");
  if (auto narrow = dyn_cast<arith::TruncFOp>(op))
    if (narrow.getRoundingmode())
      return op->emitOpError("always rounds to nearest even; drop the mode");
  if (isa<scf::IfOp>(op) &&
      !llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return op->emitOpError("can give only tiles; use arith.select");
  if (auto loop = dyn_cast<scf::ForOp>(op))
    if (!loop.getInductionVar().getType().isIndex() || loop.getUnsignedCmp() ||
        getConstantIntValue(loop.getStep()).value_or(0) < 1)
      return op->emitOpError(
          "needs a signed index and a constant, positive step");
  if (auto dim = dyn_cast<memref::DimOp>(op)) {
    int64_t index = dim.getConstantIndex().value_or(-1);
    if (index < 0 ||
        index >= cast<ShapedType>(dim.getSource().getType()).getRank())
      return op->emitOpError("needs a constant index below the rank");
  }
  if (auto inverse = dyn_cast<TriInverseOp>(op))
    if (inverse.getType().getDimSize(0) > kMaxInverseSize)
      return op->emitOpError("inverts at most ")
             << kMaxInverseSize << " rows, got " << inverse.getType();
  return success();
}

LogicalResult verifyOp(Operation *op) {
  if (!movesData(op) && !computes(op))
    return op->emitOpError("is not among the ops that a kernel may hold");
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (failed(verifyValue(op, value)))
      return failure();
  return verifyForm(op);
}

struct VerifyKernels : gdn::tile::impl::VerifyKernelsBase<VerifyKernels> {
  void runOnOperation() override {
    WalkResult result =
        getOperation().getBodyRegion().walk<WalkOrder::PreOrder>(
            [](Operation *op) { return WalkResult(verifyOp(op)); });
    if (result.wasInterrupted() || failed(verifyRoles(getOperation())))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
