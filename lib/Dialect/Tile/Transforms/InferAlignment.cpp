// Follows alignment from the host's buffers to the kernels' arguments.

#include "gdn/Dialect/Tile/IR/Divisibility.h"
#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

#include <numeric>

namespace gdn::tile {
#define GEN_PASS_DEF_INFERALIGNMENT
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

/// What divides the address of `memory` and its outer strides, in bytes.
int64_t inferAlignment(Value memory) {
  auto type = cast<MemRefType>(memory.getType());
  int64_t element = type.getElementTypeBitWidth() / 8;
  if (type.getRank() == 0 || !type.isLastDimUnitStride())
    return element;

  if (auto argument = dyn_cast<BlockArgument>(memory)) {
    auto host = cast<func::FuncOp>(argument.getOwner()->getParentOp());
    bool strided = bool(host.getArgAttr(argument.getArgNumber(), kStridedAttr));
    return strided ? element : getNaturalAlignment(type);
  }
  Operation *op = memory.getDefiningOp();
  if (isa<FieldOp, WorkspaceOp>(op))
    return getNaturalAlignment(type);
  if (!isa<memref::CastOp, memref::CollapseShapeOp, memref::ExpandShapeOp,
           memref::SubViewOp>(op) ||
      !isa<MemRefType>(op->getOperand(0).getType()))
    return element;

  int64_t source = inferAlignment(op->getOperand(0));
  if (isa<memref::ExpandShapeOp>(op))
    return std::gcd(source, getNaturalAlignment(type));
  if (auto view = dyn_cast<memref::SubViewOp>(op))
    return std::gcd(source,
                    element * getDivisor(view.getMixedOffsets().back()));
  return source;
}

struct InferAlignment : gdn::tile::impl::InferAlignmentBase<InferAlignment> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<std::pair<KernelOp, unsigned>, int64_t> alignments;
    getOperation().walk([&](LaunchOp launch) {
      auto kernel = symbols.lookup<KernelOp>(launch.getKernel());
      for (auto [position, argument] : llvm::enumerate(launch.getArguments())) {
        if (!isa<MemRefType>(argument.getType()))
          continue;
        int64_t &bytes = alignments[{kernel, unsigned(position)}];
        bytes = std::gcd(bytes, inferAlignment(argument));
        kernel.setArgAttr(position, kAlignmentAttr,
                          Builder(kernel).getI64IntegerAttr(bytes));
      }
    });
  }
};

} // namespace
