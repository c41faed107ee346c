// The CPU back end: from verified tile IR to an object file.

#ifndef GDN_TARGET_CPU_CPUBACKEND_H
#define GDN_TARGET_CPU_CPUBACKEND_H

#include "gdn/Runtime/Binary.h"
#include "gdn/Runtime/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace gdn {

/// Adds the dialects and translations that the back end needs.
void registerCpuDialects(mlir::DialectRegistry &registry);
/// Makes the back end's passes known by name.
void registerCpuPasses();

/// Lowers a module's kernels to the LLVM dialect and drops its host function.
void buildCpuPipeline(mlir::OpPassManager &passes, const Target &target);

/// Each of these takes a module that went through `buildCpuPipeline`.
llvm::Expected<Binary> compileCpu(mlir::ModuleOp lowered, const Target &target);
llvm::Expected<std::string> translateToLlvmIr(mlir::ModuleOp lowered,
                                              const Target &target);
llvm::Expected<std::string> translateToAssembly(mlir::ModuleOp lowered,
                                                const Target &target);

} // namespace gdn

#endif // GDN_TARGET_CPU_CPUBACKEND_H
