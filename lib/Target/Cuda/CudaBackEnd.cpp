#include "gdn/Target/Cuda/CudaBackEnd.h"

#include "gdn/Conversion/TileGpuToEmitC/Passes.h"
#include "gdn/Conversion/TileToTileGpu/Passes.h"
#include "gdn/Dialect/TileGpu/IR/TileGpu.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"
#include "gdn/Target/Cuda/Nvrtc.h"

#include "mlir/Dialect/EmitC/IR/EmitC.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/Cpp/CppEmitter.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

void gdn::registerCudaDialects(DialectRegistry &registry) {
  registry.insert<tilegpu::TileGpuDialect, emitc::EmitCDialect>();
}

void gdn::registerCudaPasses() {
  registerTileToTileGpuPasses();
  tilegpu::registerTileGpuPasses();
  registerTileGpuToEmitCPasses();
}

void gdn::buildCudaPipeline(OpPassManager &passes, const Target &target) {
  using tile::KernelOp;
  if (target.hasWgmma) {
    passes.addNestedPass<KernelOp>(tilegpu::createSplitRoles());
    passes.addNestedPass<KernelOp>(tilegpu::createUseBulkCopies());
  }
  passes.addNestedPass<KernelOp>(createConvertTileToTileGpu());
  passes.addNestedPass<KernelOp>(tilegpu::createPipelineLoads());
  passes.addNestedPass<KernelOp>(createCSEPass());
  if (target.hasWgmma)
    passes.addNestedPass<KernelOp>(tilegpu::createPlaceWaits());
  passes.addNestedPass<KernelOp>(
      tilegpu::createPlanSharedMemory({target.sharedBytes}));
  passes.addNestedPass<KernelOp>(tilegpu::createInsertSync());
  if (target.hasWgmma)
    passes.addNestedPass<KernelOp>(tilegpu::createInsertFences());
  passes.addPass(createConvertTileGpuToEmitC({target.hasStoreMatrix}));
}

static gdn::TensorMapInfo readTensorMap(ArrayRef<int64_t> numbers) {
  auto next = [&] { return numbers.consume_front(); };
  gdn::TensorMapInfo map{next(), {}};
  while (!numbers.empty())
    map.dimensions.push_back(
        {{next() != 0, next()}, {next() != 0, next()}, next()});
  return map;
}

llvm::Expected<gdn::CudaSource> gdn::translateToCuda(ModuleOp lowered) {
  CudaSource source;
  llvm::raw_string_ostream stream(source.text);
  if (failed(emitc::translateToCpp(lowered, stream)))
    return llvm::createStringError("cannot write the kernels as CUDA C++");
  for (auto function : lowered.getOps<emitc::FuncOp>()) {
    auto get = [&](StringRef name) {
      return function->getAttrOfType<IntegerAttr>(name).getInt();
    };
    source.kernels.push_back({function.getName().str(),
                              get(tilegpu::kThreadsAttr),
                              get(tilegpu::kSharedBytesAttr)});
    if (auto maps =
            function->getAttrOfType<ArrayAttr>(tilegpu::kTensorMapsAttr))
      for (auto map : maps.getAsRange<DenseI64ArrayAttr>())
        source.kernels.back().tensorMaps.push_back(readTensorMap(map));
  }
  return source;
}

llvm::Expected<gdn::Binary>
gdn::compileCuda(ModuleOp lowered, const Target &target, std::string *log) {
  llvm::Expected<CudaSource> source = translateToCuda(lowered);
  if (!source)
    return source.takeError();
  llvm::Expected<const Nvrtc &> nvrtc = Nvrtc::get();
  if (!nvrtc)
    return nvrtc.takeError();
  return nvrtc->compile(*source, target, log);
}
