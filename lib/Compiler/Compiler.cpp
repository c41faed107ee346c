#include "gdn/Compiler/Compiler.h"

#include "gdn/Conversion/GdnToTile/Passes.h"
#include "gdn/Dialect/Gdn/IR/Gdn.h"
#include "gdn/Dialect/Gdn/Transforms/Passes.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"
#include "gdn/Target/Cpu/CpuBackEnd.h"
#include "gdn/Target/Cuda/CudaBackEnd.h"
#include "gdn/Target/Host/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

void gdn::registerDialects(DialectRegistry &registry) {
  registry.insert<GdnDialect, tile::TileDialect, arith::ArithDialect,
                  func::FuncDialect, math::MathDialect, memref::MemRefDialect,
                  scf::SCFDialect, tensor::TensorDialect>();
  registerCpuDialects(registry);
  registerCudaDialects(registry);
}

void gdn::registerPasses() {
  registerCanonicalizer();
  registerCSE();
  registerGdnPasses();
  registerGdnToTilePasses();
  tile::registerTilePasses();
  registerHostPasses();
  registerCpuPasses();
  registerCudaPasses();
}

void gdn::buildTilePipeline(OpPassManager &passes, const Target &target,
                            StringRef schedule) {
  passes.addPass(createSelectSchedule({target.name, schedule.str()}));
  passes.addNestedPass<tile::KernelOp>(
      tile::createSelectRoles({schedule == "wgmma"}));
  passes.addPass(createConvertGdnToTile());
  // Before anything that could fold a fault away, or trip over it.
  passes.addNestedPass<tile::KernelOp>(tile::createVerifyKernels());
  if (target.isCuda())
    passes.addPass(createExpandDecayedDots());
  passes.addNestedPass<tile::KernelOp>(tile::createFuseMultiplyAdds());
  passes.addNestedPass<tile::KernelOp>(tile::createMirror());
  passes.addPass(tile::createSimplify());
  passes.addPass(createCSEPass());
  passes.addNestedPass<tile::KernelOp>(tile::createVerifyKernels());
  passes.addPass(tile::createInferAlignment());
  passes.addPass(tile::createVerifyDeterminism());
}

void gdn::buildBackEndPipeline(OpPassManager &passes, const Target &target) {
  passes.addNestedPass<tile::KernelOp>(tile::createExpandSpans());
  if (target.isCuda())
    buildCudaPipeline(passes, target);
  else
    buildCpuPipeline(passes, target);
}
