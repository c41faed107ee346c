// Proves that a tile program gives the same bits on every run.

#ifndef GDN_ANALYSIS_DETERMINISM_H
#define GDN_ANALYSIS_DETERMINISM_H

#include "mlir/IR/BuiltinOps.h"

namespace gdn {

/// Checks every launch of a kernel that is not `nondet` against four rules:
///
///  1. Every op is known and has one result for given operands.
///  2. Different programs store to different places.
///  3. No program reads what another writes, or a buffer that nothing wrote.
///  4. No float sum takes its bounds from the size of the batch.
///
/// What cannot be proved is an error, reported through diagnostics. The module
/// must pass MLIR's verifier, and is not changed. docs/determinism.md lists the
/// premises.
mlir::LogicalResult verifyDeterminism(mlir::ModuleOp module);

} // namespace gdn

#endif // GDN_ANALYSIS_DETERMINISM_H
