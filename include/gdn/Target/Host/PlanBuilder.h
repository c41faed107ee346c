// Turns the host function of a tile module into a launch plan.

#ifndef GDN_TARGET_HOST_PLANBUILDER_H
#define GDN_TARGET_HOST_PLANBUILDER_H

#include "gdn/Runtime/LaunchPlan.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace gdn {

/// The module's only `func.func`. Emits an error unless there is exactly one,
/// with a body and with a different name for every argument and result.
mlir::FailureOr<mlir::func::FuncOp> getHostFunction(mlir::ModuleOp module);

/// Emits an error at the first thing that a plan cannot express. Only a plan
/// `forGpu` heeds `tile.blocks`.
mlir::FailureOr<LaunchPlan> buildLaunchPlan(mlir::ModuleOp module,
                                            bool forGpu = false);

} // namespace gdn

#endif // GDN_TARGET_HOST_PLANBUILDER_H
