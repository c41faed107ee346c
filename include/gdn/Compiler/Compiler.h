// The pass pipelines, from gdn ops down to a back end's lowest IR.

#ifndef GDN_COMPILER_COMPILER_H
#define GDN_COMPILER_COMPILER_H

#include "gdn/Runtime/Target.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace gdn {

/// Adds every dialect that a program or a pipeline may use.
void registerDialects(mlir::DialectRegistry &registry);
/// Makes every pass known by name.
void registerPasses();

/// From gdn ops, or hand-written tile IR, to verified tile IR. An empty
/// `schedule` leaves the family to the target.
void buildTilePipeline(mlir::OpPassManager &passes, const Target &target,
                       llvm::StringRef schedule);

/// From there to EmitC or the LLVM dialect. Drops the host function.
void buildBackEndPipeline(mlir::OpPassManager &passes, const Target &target);

} // namespace gdn

#endif // GDN_COMPILER_COMPILER_H
