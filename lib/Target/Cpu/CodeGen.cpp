// From the LLVM dialect to LLVM IR, assembly or an object file.

#include "gdn/Conversion/TileToVector/Passes.h"
#include "gdn/Target/Cpu/CpuBackEnd.h"

#include "mlir/IR/SymbolTable.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/LICM.h"
#include "llvm/Transforms/Scalar/LoopRotation.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"

using namespace llvm;
using gdn::Binary;

namespace {

/// An optimised LLVM module and the machine that it is for.
class CodeGen {
public:
  Error translate(mlir::ModuleOp lowered, const gdn::Target &target) {
    if (Error error = createMachine(target))
      return error;
    module = mlir::translateModuleToLLVMIR(lowered, context, "gdn");
    if (!module)
      return createStringError("cannot translate the kernels to LLVM IR");
    module->setTargetTriple(machine->getTargetTriple());
    module->setDataLayout(machine->createDataLayout());
    for (Function &function : *module) {
      if (function.isDeclaration())
        continue;
      function.setDoesNotThrow();
      // Otherwise spilled vectors straddle cache lines, and now and then a
      // page.
      function.addFnAttr("stackrealign");
      // Some models would otherwise split 512-bit vectors in two.
      function.addFnAttr("min-legal-vector-width",
                         std::to_string(target.vectorBits));
    }
    optimize();
    return Error::success();
  }

  std::string print() const {
    std::string text;
    raw_string_ostream(text) << *module;
    return text;
  }

  Expected<std::string> emit(CodeGenFileType type) {
    SmallString<0> bytes;
    raw_svector_ostream stream(bytes);
    legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
      return createStringError("LLVM cannot write code for " +
                               machine->getTargetTriple().str());
    passes.run(*module);
    return std::string(bytes);
  }

private:
  Error createMachine(const gdn::Target &target) {
    [[maybe_unused]] static const bool missing =
        InitializeNativeTarget() || InitializeNativeTargetAsmPrinter();
    Triple triple(target.triple);
    std::string problem;
    const Target *backEnd = TargetRegistry::lookupTarget(triple, problem);
    if (!backEnd)
      return createStringError("cannot make CPU code for '" + target.name +
                               "': " + problem);
    TargetOptions options;
    options.AllowFPOpFusion = FPOpFusion::Strict;
    machine.reset(backEnd->createTargetMachine(triple, target.cpu,
                                               target.features, options,
                                               Reloc::PIC_, CodeModel::Small));
    return Error::success();
  }

  /// The loops are already blocked and vectorised. LLVM only has to tidy the
  /// address arithmetic, which takes a fraction of the time of -O2.
  void optimize() {
    FunctionPassManager passes;
    passes.addPass(EarlyCSEPass());
    passes.addPass(InstCombinePass());
    passes.addPass(SimplifyCFGPass());
    LoopPassManager loopPasses;
    loopPasses.addPass(LoopRotatePass());
    loopPasses.addPass(LICMPass(LICMOptions()));
    passes.addPass(createFunctionToLoopPassAdaptor(std::move(loopPasses),
                                                   /*UseMemorySSA=*/true));
    passes.addPass(InstCombinePass());
    passes.addPass(SimplifyCFGPass());

    LoopAnalysisManager loops;
    FunctionAnalysisManager functions;
    CGSCCAnalysisManager components;
    ModuleAnalysisManager modules;
    PassBuilder builder(machine.get());
    builder.registerLoopAnalyses(loops);
    builder.registerFunctionAnalyses(functions);
    builder.registerCGSCCAnalyses(components);
    builder.registerModuleAnalyses(modules);
    builder.crossRegisterProxies(loops, functions, components, modules);
    createModuleToFunctionPassAdaptor(std::move(passes)).run(*module, modules);
  }

  LLVMContext context;
  std::unique_ptr<TargetMachine> machine;
  std::unique_ptr<Module> module;
};

} // namespace

static Expected<std::string> emitFile(mlir::ModuleOp lowered,
                                      const gdn::Target &target,
                                      CodeGenFileType type) {
  CodeGen codeGen;
  if (Error error = codeGen.translate(lowered, target))
    return error;
  return codeGen.emit(type);
}

Expected<Binary> gdn::compileCpu(mlir::ModuleOp lowered, const Target &target) {
  Binary binary;
  if (Error error = emitFile(lowered, target, CodeGenFileType::ObjectFile)
                        .moveInto(binary.code))
    return error;
  for (mlir::Operation &op : lowered)
    if (auto bytes =
            op.getAttrOfType<mlir::IntegerAttr>(cpu::kScratchBytesAttr))
      binary.kernels.push_back(
          {.symbol = mlir::SymbolTable::getSymbolName(&op).str(),
           .scratchBytes = bytes.getInt()});
  return binary;
}

Expected<std::string> gdn::translateToLlvmIr(mlir::ModuleOp lowered,
                                             const Target &target) {
  CodeGen codeGen;
  if (Error error = codeGen.translate(lowered, target))
    return error;
  return codeGen.print();
}

Expected<std::string> gdn::translateToAssembly(mlir::ModuleOp lowered,
                                               const Target &target) {
  return emitFile(lowered, target, CodeGenFileType::AssemblyFile);
}
