// What a cache miss runs: the passes, the plan builder and a back end.

#include "Pipeline.h"

#include "gdn/Compiler/Compiler.h"
#include "gdn/Dialect/Gdn/IR/SlotLayout.h"
#include "gdn/Dialect/Gdn/Transforms/Passes.h"
#include "gdn/Target/Cpu/CpuBackEnd.h"
#include "gdn/Target/Cuda/Nvrtc.h"
#include "gdn/Target/Host/PlanBuilder.h"

using namespace mlir;
using namespace gdn;

static LogicalResult runPasses(ModuleOp module, Dump &dump,
                               function_ref<void(OpPassManager &)> build) {
  PassManager passes(module.getContext(), ModuleOp::getOperationName());
  build(passes);
  dump.saveAfterEachPass(passes);
  return passes.run(module);
}

static llvm::Expected<Binary> emitCpu(ModuleOp module, const Target &target,
                                      Dump &dump) {
  if (dump.isOn()) {
    dump.saveIfMade("kernels.ll", translateToLlvmIr(module, target));
    dump.saveIfMade("kernels.s", translateToAssembly(module, target));
  }
  return compileCpu(module, target);
}

static llvm::Expected<Binary> emitCuda(ModuleOp module,
                                       const CompilerOptions &options,
                                       const std::string &nvrtcPath,
                                       Dump &dump) {
  llvm::Expected<CudaSource> source = translateToCuda(module);
  if (!source)
    return source.takeError();
  dump.save("kernels.cu", source->text);
  llvm::Expected<const Nvrtc &> nvrtc = Nvrtc::get(nvrtcPath);
  if (!nvrtc)
    return withKind(ErrorKind::Unavailable, nvrtc.takeError());
  llvm::Expected<Binary> binary =
      options.isPtxOnly ? nvrtc->compileToPtx(*source, options.target)
                        : nvrtc->compile(*source, options.target);
  if (binary)
    dump.save("kernels.ptx", binary->ptx);
  return binary;
}

llvm::Expected<CompiledProgram> gdn::runPipeline(Source &source,
                                                 const CompilerOptions &options,
                                                 const std::string &nvrtcPath,
                                                 Dump &dump) {
  ModuleOp module = source.getModule();
  const Target &target = options.target;
  auto refuse = [&] {
    return source.takeDiagnostics(
        "cannot compile '" + source.getFunctionName() + "' for " + target.name);
  };

  dump.save("input.mlir", module);
  if (failed(runPasses(module, dump, [&](OpPassManager &passes) {
        buildTilePipeline(passes, target, options.schedule);
      })))
    return refuse();

  FailureOr<LaunchPlan> plan = buildLaunchPlan(module, target.isCuda());
  if (failed(plan))
    return refuse();
  if (dump.isOn()) {
    std::string text;
    llvm::raw_string_ostream os(text);
    plan->print(os);
    dump.save("launch-plan.txt", text);
  }

  std::string tileIr = source.getCanonicalText();
  if (failed(runPasses(module, dump, [&](OpPassManager &passes) {
        buildBackEndPipeline(passes, target);
      })))
    return refuse();
  llvm::Expected<Binary> binary =
      target.isCuda() ? emitCuda(module, options, nvrtcPath, dump)
                      : emitCpu(module, target, dump);
  if (!binary)
    return binary.takeError();
  if (llvm::Error error = dump.check())
    return error;
  return CompiledProgram{target.name, std::move(*plan), std::move(*binary),
                         std::move(tileIr)};
}

llvm::Expected<size_t> gdn::findSlotBytes(const Request &request) {
  std::unique_ptr<Source> source;
  if (llvm::Error error = Source::parse(request, {}).moveInto(source))
    return error;
  ModuleOp module = source->getModule();
  PassManager passes(module.getContext(), ModuleOp::getOperationName());
  passes.addPass(createSelectSchedule(
      {request.options.target.name, request.options.schedule}));
  if (failed(passes.run(module)))
    return source->takeDiagnostics("cannot size a slot");
  size_t bytes = 0;
  module.walk([&](ExtendDeltaRuleOp op) { bytes = SlotLayout(op).bytes; });
  return bytes;
}
