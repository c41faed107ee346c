// Rule 1: every op is known, and gives one result for given operands.

#include "Rules.h"

using namespace mlir;

namespace gdn::determinism {

static bool givesMemory(Operation *op) {
  return llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType>);
}

static bool isArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
      op->getDialect());
}

/// Lists the tile ops by name, so that a new one is refused until the other
/// rules have been taught about it.
static bool isKnownInKernel(Operation *op) {
  using namespace tile;
  return isArithmetic(op) ||
         isa<scf::ForOp, scf::IfOp, scf::YieldOp, memref::DimOp, memref::LoadOp,
             BroadcastOp, CumsumOp, DecayedDotBackwardOp, DecayedDotOp, DotOp,
             FindPieceOp, IotaOp, LoadOp, PoolSlotOp, ProgramIdOp, ReduceOp,
             SliceOp, SpanOp, SplatOp, StoreOp, TransposeOp, TriInverseOp>(op);
}

static LogicalResult checkKernelOp(Operation *op, tile::KernelOp kernel) {
  auto refuse = [&] {
    return emitViolation(op, 1)
           << "'" << op->getName() << "' in @" << kernel.getName() << " ";
  };
  if (auto add = dyn_cast<tile::AtomicAddOp>(op)) {
    InFlightDiagnostic diag = refuse() << "adds floats";
    auto memory = dyn_cast<BlockArgument>(add.getMemory());
    if (memory && memory.getOwner() == kernel.getBody())
      diag << " to argument " << memory.getArgNumber();
    return diag << " in no fixed order; store partial sums and add them in a "
                   "later launch, or mark the kernel 'nondet'";
  }
  if (!isKnownInKernel(op))
    return refuse() << "is not known to be deterministic; use the tile ops, or "
                       "mark the kernel 'nondet'";
  if (givesMemory(op))
    return refuse() << "hides which memref is accessed; use the kernel's "
                       "arguments directly";
  if (auto math = dyn_cast<arith::ArithFastMathInterface>(op)) {
    arith::FastMathFlagsAttr flags = math.getFastMathFlagsAttr();
    // The back ends spell `afn` as a fixed sequence of instructions.
    if (flags &&
        bitEnumContainsAny(flags.getValue(), ~arith::FastMathFlags::afn))
      return refuse() << "leaves its result to the compiler with fastmath<"
                      << stringifyFastMathFlags(flags.getValue())
                      << ">; keep to 'afn', and write math.fma to fuse";
  }
  return success();
}

LogicalResult checkKnownOps(tile::KernelOp kernel) {
  bool known = true;
  kernel.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (succeeded(checkKernelOp(op, kernel)))
      return WalkResult::advance();
    known = false;
    return WalkResult::skip();
  });
  return success(known);
}

static bool isKnownOnHost(Operation *op) {
  auto isUnranked = llvm::IsaPred<UnrankedMemRefType>;
  if (llvm::any_of(op->getOperandTypes(), isUnranked))
    return false;
  if (givesMemory(op))
    return isa<tile::WorkspaceOp>(op) || getViewed(op->getResult(0));
  return isArithmetic(op) ||
         isa<func::ReturnOp, memref::DimOp, tile::LaunchOp, tile::RequireOp,
             tile::RequireBoundariesOp, tile::RequireNonnegativeOp,
             tile::RequirePositionsOp, tile::RequireSlotsOp,
             tile::RequireSpansOp>(op);
}

LogicalResult checkKnownOps(func::FuncOp host) {
  if (!host.getBody().hasOneBlock())
    return emitViolation(host, 1)
           << "@" << host.getName()
           << " has several blocks; write the host side as a straight line";
  for (Operation &op : host.front())
    if (!isKnownOnHost(&op))
      return emitViolation(&op, 1)
             << "'" << op.getName() << "' in @" << host.getName()
             << " is not known on the host; keep to index arithmetic, ranked "
                "views, requirements, workspaces and launches";
  return success();
}

} // namespace gdn::determinism
