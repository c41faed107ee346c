// The CPU back end's passes, in order.

#include "gdn/Conversion/TileToVector/Passes.h"
#include "gdn/Target/Cpu/CpuBackEnd.h"
#include "gdn/Target/Cpu/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

void gdn::registerCpuDialects(DialectRegistry &registry) {
  registry.insert<cf::ControlFlowDialect, vector::VectorDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

void gdn::registerCpuPasses() {
  cpu::registerTileToVectorPasses();
  cpu::registerCpuTargetPasses();
}

void gdn::buildCpuPipeline(OpPassManager &passes, const Target &target) {
  passes.addPass(cpu::createWidenTilesPass());
  passes.addPass(createCSEPass());
  passes.addPass(cpu::createPlanScratchPass());
  passes.addPass(cpu::createConvertTileToVectorPass({target.vectorBits}));
  // Before anything can fold these functions with the host's library.
  passes.addPass(cpu::createExpandMathPass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
  passes.addPass(cpu::createLowerToLlvmPass());
}
