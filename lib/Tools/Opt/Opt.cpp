// gdn-opt: mlir-opt with our dialects and passes, and with our pipelines up to
// any stage.

#include "Diagnostics.h"

#include "gdn/Compiler/Compiler.h"
#include "gdn/Compiler/Limits.h"
#include "gdn/Files/InputFile.h"
#include "gdn/Files/OutputFile.h"
#include "gdn/Files/Text.h"
#include "gdn/Flops/Analysis/Passes.h"
#include "gdn/Target/Cpu/CpuBackEnd.h"
#include "gdn/Target/Cuda/CudaBackEnd.h"
#include "gdn/Tools/Commands.h"
#include "gdn/Tools/Tools.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace gdn;
using llvm::createStringError;
using llvm::Expected;
namespace cl = llvm::cl;

namespace {

constexpr int kBadInput = 2;

enum class Emit : uint8_t { Mlir, Tile, Cuda, Ptx, Cubin, Llvm, Asm };

struct Flags {
  cl::OptionCategory category{"gdn-opt options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("<input file>"),
                             cl::init("-")};
  cl::opt<std::string> output{"o", cl::desc("Output file"),
                              cl::value_desc("file"), cl::init("-"),
                              cl::cat(category)};
  cl::opt<std::string> target{
      "target",
      cl::desc("cpu, cpu:MODEL, sm_80, sm_86, sm_89, sm_90a, sm_100 or sm_120 "
               "(default: sm_80 for CUDA output, otherwise cpu)"),
      cl::cat(category)};
  cl::opt<std::string> schedule{
      "schedule",
      cl::desc("simd for a CPU, mma for a GPU, or wgmma for sm_90a"),
      cl::cat(category)};
  cl::opt<Emit> emit{
      "emit", cl::desc("What to write, after any passes that are named"),
      cl::init(Emit::Mlir), cl::cat(category),
      cl::values(clEnumValN(Emit::Mlir, "mlir", "The IR as it is (default)"),
                 clEnumValN(Emit::Tile, "tile", "Verified tile IR"),
                 clEnumValN(Emit::Cuda, "cuda", "CUDA C++"),
                 clEnumValN(Emit::Ptx, "ptx", "PTX"),
                 clEnumValN(Emit::Cubin, "cubin", "A cubin"),
                 clEnumValN(Emit::Llvm, "llvm", "LLVM IR for a CPU"),
                 clEnumValN(Emit::Asm, "asm", "Assembly for a CPU"))};
  cl::opt<std::string> until{
      "until", cl::value_desc("pass"), cl::cat(category),
      cl::desc(
          "Run the target's pipeline through this pass, and write the IR")};
  cl::opt<bool> resourceUsage{
      "resource-usage", cl::cat(category),
      cl::desc("With ptx or cubin: report each kernel's registers and spills")};

  bool emitsForGpu() const {
    return emit == Emit::Cuda || emit == Emit::Ptx || emit == Emit::Cubin;
  }
  bool emitsForCpu() const { return emit == Emit::Llvm || emit == Emit::Asm; }
  bool emitsCode() const { return emitsForGpu() || emitsForCpu(); }
};

Expected<Target> getTarget(const Flags &flags) {
  std::string name = flags.target;
  if (name.empty())
    name = flags.emitsForGpu() ? "sm_80" : "cpu";
  Expected<Target> target = Target::parse(name);
  if (target && (target->isCuda() ? flags.emitsForCpu() : flags.emitsForGpu()))
    return createStringError(
        "--target=" + name + " cannot give this --emit; it gives " +
        (target->isCuda() ? "cuda, ptx and cubin" : "llvm and asm"));
  return target;
}

Expected<std::string> translate(ModuleOp lowered, const Flags &flags,
                                const Target &target) {
  if (flags.emit == Emit::Llvm)
    return translateToLlvmIr(lowered, target);
  if (flags.emit == Emit::Asm)
    return translateToAssembly(lowered, target);
  if (flags.emit == Emit::Cuda) {
    Expected<CudaSource> source = translateToCuda(lowered);
    if (!source)
      return source.takeError();
    return source->text;
  }
  std::string log;
  Expected<Binary> binary = compileCuda(lowered, target, &log);
  if (!binary)
    return binary.takeError();
  if (flags.resourceUsage)
    llvm::errs() << log;
  return flags.emit == Emit::Ptx ? binary->ptx : binary->code;
}

/// A target's pipeline takes what the JIT takes.
struct VerifyProgram : PassWrapper<VerifyProgram, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerifyProgram)

  void runOnOperation() override {
    if (failed(verifyProgram(getOperation())))
      signalPassFailure();
  }
};

/// MlirOptMain can write only IR, so code leaves through a last pass.
struct EmitCode : PassWrapper<EmitCode, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmitCode)

  EmitCode(const Flags &flags, const Target &target, std::string &output)
      : flags(flags), target(target), output(output) {}

  void runOnOperation() override {
    Expected<std::string> code = translate(getOperation(), flags, target);
    if (!code) {
      emitError(getOperation().getLoc(), toString(code.takeError()));
      return signalPassFailure();
    }
    output += *code;
  }

  const Flags &flags;
  const Target &target;
  std::string &output;
};

/// The text of the target's pipeline, up to and including the pass `last`.
Expected<std::string> cutPipeline(const Target &target, StringRef schedule,
                                  StringRef last) {
  OpPassManager whole(ModuleOp::getOperationName());
  buildTilePipeline(whole, target, schedule);
  buildBackEndPipeline(whole, target);

  SmallVector<std::string> kept, names;
  for (Pass &pass : whole.getPasses()) {
    llvm::raw_string_ostream text(kept.emplace_back());
    pass.printAsTextualPipeline(text);
    // As in "name{options}" or "tile.kernel(name{options})".
    StringRef name = StringRef(kept.back()).split('{').first.rtrim(')');
    names.emplace_back(name.substr(name.find('(') + 1));
    if (names.back() == last)
      return llvm::join(kept, ",");
  }
  return createStringError("the pipeline for " + target.name +
                           " has no pass '" + last + "'; it runs " +
                           llvm::join(names, ", "));
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> readInput(StringRef path) {
  Expected<InputFile> file = InputFile::open(path);
  if (!file)
    return llvm::createFileError(path, file.takeError());
  Expected<StringRef> bytes = file->readAtLeast(kIrText.maxBytes + 1);
  if (!bytes)
    return llvm::createFileError(path, bytes.takeError());
  StringRef name = path == "-" ? "<stdin>" : path;
  if (isBytecode({*bytes, name}) && bytes->size() <= kIrText.maxBytes)
    return llvm::MemoryBuffer::getMemBufferCopy(*bytes, name);
  Expected<std::string> text = decodeIr(*bytes, name);
  if (!text)
    return text.takeError();
  return llvm::MemoryBuffer::getMemBufferCopy(*text, name);
}

llvm::Error writeOutput(const std::string &path, StringRef text) {
  if (path == "-") {
    (llvm::outs() << text).flush();
    std::error_code code = llvm::outs().error();
    // LLVM aborts at exit on a stream whose error nobody has cleared.
    llvm::outs().clear_error();
    return code ? llvm::createFileError("<stdout>", code)
                : llvm::Error::success();
  }
  Expected<OutputFile> file = OutputFile::prepare(path);
  llvm::Error error =
      !file ? file.takeError() : file->write([&](raw_ostream &os) {
        os << text;
        return llvm::Error::success();
      });
  return error ? llvm::createFileError(path, std::move(error))
               : std::move(error);
}

/// Returns false after a diagnostic.
Expected<bool> run(const Flags &flags, DialectRegistry &registry) {
  Expected<Target> target = getTarget(flags);
  if (!target)
    return target.takeError();
  std::string partial;
  if (!flags.until.empty()) {
    if (flags.emit != Emit::Mlir)
      return createStringError("--until writes IR and takes no --emit");
    if (llvm::Error error =
            cutPipeline(*target, flags.schedule, flags.until).moveInto(partial))
      return error;
  }

  std::string ir, code;
  const MlirOptMainConfig given = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = given;
  config.setPassPipelineSetupFn([&](PassManager &passes) {
    passes.getContext()->printOpOnDiagnostic(false);
    if (failed(given.setupPassPipeline(passes)))
      return failure();
    if (!partial.empty() || flags.emit != Emit::Mlir)
      passes.addPass(std::make_unique<VerifyProgram>());
    if (!partial.empty())
      return parsePassPipeline(partial, passes);
    if (flags.emit != Emit::Mlir)
      buildTilePipeline(passes, *target, flags.schedule);
    if (flags.emitsCode()) {
      buildBackEndPipeline(passes, *target);
      passes.addPass(std::make_unique<EmitCode>(flags, *target, code));
    }
    return success();
  });

  std::unique_ptr<llvm::MemoryBuffer> input =
      llvm::MemoryBuffer::getMemBuffer("");
  if (!config.shouldShowDialects() && !config.shouldListPasses())
    if (llvm::Error error = readInput(flags.input).moveInto(input))
      return error;
  if (!config.shouldVerifyDiagnostics())
    guardDiagnostics(registry, input->getBufferIdentifier());
  llvm::raw_string_ostream stream(ir);
  if (failed(MlirOptMain(stream, std::move(input), registry, config)))
    return false;

  // Written last and through a temporary, so a failure spares an older file.
  if (llvm::Error error =
          writeOutput(flags.output, flags.emitsCode() ? code : ir))
    return error;
  return true;
}

} // namespace

int gdn::runOpt(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  DialectRegistry registry;
  registerDialects(registry);
  registerPasses();
  flops::registerFlopsPasses();

  static Flags flags;
  std::string overview = registerCLIOptions(
      "gdn-opt: the gdnjit compiler, a stage at a time\n", registry);
  cl::SetVersionPrinter(
      [](raw_ostream &out) { out << "gdn-opt " << cli::getVersion() << "\n"; });
  if (!cl::ParseCommandLineOptions(argc, argv, overview, &llvm::errs()))
    return kBadInput;

  Expected<bool> done = run(flags, registry);
  if (done && *done)
    return 0;
  logAllUnhandledErrors(done.takeError(), llvm::errs(), "gdn-opt: error: ");
  return kBadInput;
}
