// Parses a program's text.

#include "Source.h"

#include "gdn/Compiler/Compiler.h"
#include "gdn/Compiler/Nesting.h"
#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Target/Host/PlanBuilder.h"

#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace gdn;

static constexpr StringLiteral kByteOrderMark = "\xEF\xBB\xBF";

Source::Source(const DialectRegistry &registry)
    : context(registry, MLIRContext::Threading::DISABLED) {
  context.printOpOnDiagnostic(false);
}

llvm::Expected<std::unique_ptr<Source>>
Source::parse(const Request &request, const llvm::SmallBitVector &strided) {
  DialectRegistry registry;
  registerDialects(registry);
  std::unique_ptr<Source> source(new Source(registry));
  // It checks `tile.name`, even in a text that has none of its ops.
  source->context.loadDialect<tile::TileDialect>();

  StringRef text = request.text;
  text.consume_front(kByteOrderMark);
  if (llvm::Error error = checkNesting(text, request.fileName))
    return makeFailure(ErrorKind::InvalidProgram, "{0}",
                       toString(std::move(error)));
  source->files.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(text, request.fileName), SMLoc());
  source->module = parseSourceFile<ModuleOp>(source->files, &source->context);
  FailureOr<func::FuncOp> function;
  if (source->module)
    function = getHostFunction(*source->module);
  if (failed(function))
    return source->takeDiagnostics(request.fileName +
                                   " is not a valid program");

  source->functionName = function->getName();
  for (unsigned index : strided.set_bits())
    function->setArgAttr(index, tile::kStridedAttr,
                         UnitAttr::get(&source->context));
  return source;
}

std::string Source::getCanonicalText() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  // No custom printer can leave anything out of the generic form.
  getModule().print(os, OpPrintingFlags()
                            .printGenericOpForm()
                            .enableDebugInfo(false)
                            .assumeVerified());
  return text;
}

llvm::Error Source::takeDiagnostics(const Twine &summary) {
  return makeFailure(ErrorKind::InvalidProgram, "{0}:\n{1}", summary.str(),
                     StringRef(std::exchange(diagnostics, "")).rtrim());
}
