// The checks behind verifyDeterminism. Each reports what it cannot prove.

#ifndef GDN_LIB_ANALYSIS_DETERMINISM_RULES_H
#define GDN_LIB_ANALYSIS_DETERMINISM_RULES_H

#include "Launch.h"

namespace gdn::determinism {

/// Rule 1. All the other checks assume that these two have passed.
mlir::LogicalResult checkKnownOps(tile::KernelOp kernel);
mlir::LogicalResult checkKnownOps(mlir::func::FuncOp host);

/// Rules 2 and 3 on the host: a memref that the kernel writes shares no element
/// with another argument, or with itself.
mlir::LogicalResult checkAliasing(Launch launch);

/// Rules 2 and 3 in the kernel: what a program stores, no other one touches.
mlir::LogicalResult checkRaces(Launch launch);

/// Rule 3: workspace is written before it is read or returned. `launches` are
/// all of `host`'s, in order.
mlir::LogicalResult checkInitialization(mlir::func::FuncOp host,
                                        llvm::ArrayRef<Launch> launches);

/// Rule 4.
mlir::LogicalResult checkSumBounds(Launch launch);

} // namespace gdn::determinism

#endif // GDN_LIB_ANALYSIS_DETERMINISM_RULES_H
