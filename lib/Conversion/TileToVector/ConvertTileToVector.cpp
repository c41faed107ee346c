// The convert-tile-to-vector pass.

#include "KernelLowering.h"

#include "gdn/Conversion/TileToVector/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace gdn::cpu {
#define GEN_PASS_DEF_CONVERTTILETOVECTORPASS
#include "gdn/Conversion/TileToVector/Passes.h.inc"
} // namespace gdn::cpu

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// Checks that the earlier passes have run.
static LogicalResult checkPrepared(tile::KernelOp kernel) {
  if (!kernel->hasAttrOfType<IntegerAttr>(kScratchBytesAttr))
    return kernel.emitOpError("has no scratch plan; run plan-scratch first");
  WalkResult walk = kernel.walk([](Operation *op) -> WalkResult {
    if (isa<tile::SpanOp, tile::FindPieceOp, tile::PoolSlotOp>(op))
      return op->emitOpError("must be expanded before the CPU back end");
    auto dot = dyn_cast<tile::DotOp>(op);
    if (dot && !dot.getLhs().getType().getElementType().isF32())
      return dot.emitOpError("has 16-bit operands; run widen-tiles first");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

namespace {
struct ConvertTileToVector
    : cpu::impl::ConvertTileToVectorPassBase<ConvertTileToVector> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!llvm::is_contained({128, 256, 512}, vectorBits.getValue())) {
      module.emitError("'vector-bits' must be 128, 256 or 512, got ")
          << vectorBits.getValue();
      return signalPassFailure();
    }
    auto kernels = llvm::to_vector(module.getOps<tile::KernelOp>());
    for (tile::KernelOp kernel : kernels)
      if (failed(checkPrepared(kernel)))
        return signalPassFailure();

    for (auto host : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
      host.erase();
    for (auto [index, kernel] : enumerate(kernels)) {
      KernelLowering(kernel, vectorBits / 32)
          .run("gdn_kernel_" + std::to_string(index));
      kernel.erase();
    }
  }
};
} // namespace
