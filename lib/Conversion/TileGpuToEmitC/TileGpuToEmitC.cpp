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

/// Profilers show this. The IR's name may hold anything, so only its letters
/// and digits are kept, behind a prefix that makes it unique.
std::string getSymbol(tile::KernelOp kernel, size_t number) {
  std::string symbol = "gdn" + std::to_string(number) + "_";
  for (char letter : kernel.getSymName().take_front(40))
    symbol += llvm::isAlnum(letter) ? letter : '_';
  return symbol;
}

struct ConvertTileGpuToEmitC
    : gdn::impl::ConvertTileGpuToEmitCBase<ConvertTileGpuToEmitC> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto old = llvm::to_vector(llvm::make_pointer_range(module.getOps()));
    LayoutNames names(capability);
    for (auto [number, kernel] :
         llvm::enumerate(module.getOps<tile::KernelOp>())) {
      if (!kernel->hasAttr(kSharedBytesAttr)) {
        emitError(kernel.getLoc(), "run tilegpu's passes first");
        return signalPassFailure();
      }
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
    addLine("using namespace gdn;");
    llvm::for_each(names.getDeclarations(), addLine);
  }
};

} // namespace
