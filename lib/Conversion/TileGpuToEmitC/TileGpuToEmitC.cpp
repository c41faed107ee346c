// Replaces a module's contents by one CUDA C++ file, in EmitC.

#include "KernelEmitter.h"

#include "gdn/Conversion/TileGpuToEmitC/Passes.h"

#include "mlir/Dialect/EmitC/IR/EmitC.h"

namespace gdn {
#define GEN_PASS_DEF_CONVERTTILEGPUTOEMITC
#include "gdn/Conversion/TileGpuToEmitC/Passes.h.inc"
} // namespace gdn

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

constexpr StringLiteral kHeaders[] = {"block.cuh",  "elementwise.cuh",
                                      "global.cuh", "mma.cuh",
                                      "reduce.cuh", "triangular.cuh"};
constexpr StringLiteral kRoleHeaders[] = {"bulk.cuh", "wgmma.cuh"};

/// Profilers show this. The IR's name may hold anything, so only its letters
/// and digits are kept, behind a prefix that makes it unique.
std::string getSymbol(tile::KernelOp kernel, size_t number) {
  std::string symbol = "gdn" + std::to_string(number) + "_";
  for (char letter : kernel.getSymName().take_front(40))
    symbol += llvm::isAlnum(letter) ? letter : '_';
  return symbol;
}

/// Whether the emitter knows `op`, in this form.
bool canEmit(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<IntegerAttr, FloatAttr, SplatElementsAttr>(constant.getValue());
  if (auto dim = dyn_cast<memref::DimOp>(op))
    return uint64_t(dim.getConstantIndex().value_or(-1)) <
           uint64_t(cast<ShapedType>(dim.getSource().getType()).getRank());
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType>) ||
      isa<tile::DotOp, tile::DecayedDotOp, tile::DecayedDotBackwardOp,
          tile::SliceOp, tile::TriInverseOp, tile::SpanOp, tile::FindPieceOp,
          tile::PoolSlotOp>(op))
    return false;
  if (auto product = dyn_cast<WgmmaOp>(op))
    return op->getParentOfType<RoleOp>() && getWarps(op) % 4 == 0 &&
           product.getType().getDimSize(0) >= 16 * getWarps(op);
  if (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    return op->getNumResults() == 1;
  return isa<scf::ForOp, scf::IfOp, scf::YieldOp, memref::LoadOp>(op) ||
         isa_and_present<tile::TileDialect, TileGpuDialect>(op->getDialect());
}

LogicalResult verifyLowered(tile::KernelOp kernel) {
  if (!kernel->hasAttr(kSharedBytesAttr))
    return emitError(kernel.getLoc(), "run tilegpu's passes first");
  WalkResult result =
      kernel.getBodyRegion().walk([&](Operation *op) -> WalkResult {
        if (!canEmit(op))
          return op->emitOpError("cannot be written as CUDA C++");
        for (Type type : op->getResultTypes()) {
          LayoutAttr layout = getLayout(type);
          if (isa<ShapedType>(type) &&
              (!layout ||
               layout.getWarps().size() != llvm::Log2_64(getWarps(op))))
            return op->emitOpError("needs a layout for ")
                   << getWarps(op) << " warps, got " << type;
        }
        return WalkResult::advance();
      });
  if (result.wasInterrupted())
    return failure();
  return verifyBuffers(kernel, /*placed=*/true);
}

struct ConvertTileGpuToEmitC
    : gdn::impl::ConvertTileGpuToEmitCBase<ConvertTileGpuToEmitC> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto old = llvm::to_vector(llvm::make_pointer_range(module.getOps()));
    LayoutNames names(hasStoreMatrix);
    bool hasRoles = false;
    for (auto [number, kernel] :
         llvm::enumerate(module.getOps<tile::KernelOp>())) {
      if (failed(verifyLowered(kernel)))
        return signalPassFailure();
      hasRoles |= !kernel.getOps<RoleOp>().empty();
      emitKernel(kernel, getSymbol(kernel, number), names);
    }
    for (Operation *op : old)
      op->erase();

    auto builder =
        ImplicitLocOpBuilder::atBlockBegin(module.getLoc(), module.getBody());
    auto addLine = [&](StringRef text) {
      emitc::VerbatimOp::create(builder, builder.getStringAttr(text));
    };
    for (StringRef header : kHeaders)
      emitc::IncludeOp::create(builder, header);
    if (hasRoles)
      for (StringRef header : kRoleHeaders)
        emitc::IncludeOp::create(builder, header);
    addLine("using namespace gdn;");
    llvm::for_each(names.getDeclarations(), addLine);
  }
};

} // namespace
