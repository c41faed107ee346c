// A kernel as one launch sees it, and the buffers behind its arguments.

#ifndef GDN_LIB_ANALYSIS_DETERMINISM_LAUNCH_H
#define GDN_LIB_ANALYSIS_DETERMINISM_LAUNCH_H

#include "gdn/Dialect/Tile/IR/Tile.h"

namespace gdn::determinism {

struct Launch {
  /// The host's value for an argument of the kernel, or null without a launch.
  mlir::Value getOperand(mlir::Value argument);
  /// The kernel's memref arguments.
  llvm::SmallVector<mlir::BlockArgument> getMemories();
  /// "argument 2 ('o') of @scan".
  std::string describe(mlir::BlockArgument argument);

  tile::KernelOp kernel;
  /// Null if nothing launches the kernel. It is then checked for distinct
  /// buffers and a grid of any size along the axes whose id it reads.
  tile::LaunchOp op;
};

/// The ops that read or write a kernel's memref, in the order of the text.
struct Accesses {
  explicit Accesses(mlir::Value memory);

  llvm::SmallVector<mlir::Operation *> reads, writes;
};

/// The memref that a host value is a view of, or null if it is not a view.
mlir::Value getViewed(mlir::Value memory);
/// The host argument or workspace under all views.
mlir::Value getBuffer(mlir::Value memory);

/// Starts the error for a broken rule.
mlir::InFlightDiagnostic emitViolation(mlir::Operation *op, int rule);

} // namespace gdn::determinism

#endif // GDN_LIB_ANALYSIS_DETERMINISM_LAUNCH_H
