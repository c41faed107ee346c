// Reads the attributes that tell the analysis about a model.

#ifndef GDN_LIB_FLOPS_ANALYSIS_ATTRIBUTES_H
#define GDN_LIB_FLOPS_ANALYSIS_ATTRIBUTES_H

#include "gdn/Flops/Analysis.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace gdn::flops {

/// Refuses a `gdn.` attribute in `root` that is misspelt, misplaced or
/// malformed, since ignoring it would change a count.
llvm::Error checkAttributes(mlir::Operation *root);

// These take attributes that have been checked.
Holds getHolds(mlir::func::FuncOp function, unsigned argument);
std::optional<ImageLayout> getImageLayout(mlir::func::FuncOp function);

} // namespace gdn::flops

#endif // GDN_LIB_FLOPS_ANALYSIS_ATTRIBUTES_H
