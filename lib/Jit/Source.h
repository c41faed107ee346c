// A program's text, parsed and ready for the compiler.

#ifndef GDN_LIB_JIT_SOURCE_H
#define GDN_LIB_JIT_SOURCE_H

#include "Engine.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

namespace gdn {

/// Each has its own context, so compiles share nothing and leave nothing.
class Source {
public:
  /// Marks the arguments in `strided` as `tile.strided`.
  static llvm::Expected<std::unique_ptr<Source>>
  parse(const Request &request, const llvm::SmallBitVector &strided);

  mlir::ModuleOp getModule() const { return *module; }
  const std::string &getFunctionName() const { return functionName; }

  /// Free of locations, comments, aliases and the names of values.
  std::string getCanonicalText() const;

  /// An ErrorKind::InvalidProgram that holds the diagnostics so far.
  llvm::Error takeDiagnostics(const llvm::Twine &summary);

private:
  explicit Source(const mlir::DialectRegistry &registry);

  mlir::MLIRContext context;
  llvm::SourceMgr files;
  std::string diagnostics;
  llvm::raw_string_ostream diagnosticStream{diagnostics};
  mlir::SourceMgrDiagnosticHandler handler{files, &context, diagnosticStream};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::string functionName;
};

} // namespace gdn

#endif // GDN_LIB_JIT_SOURCE_H
