// Rule 3 across launches: workspace is written before it is read or returned.
//
// This finds reads that no store can have served. It does not prove that the
// stores cover every element read, which would take the grid's exact size.

#include "Overlap.h"
#include "Rules.h"

using namespace mlir;

namespace gdn::determinism {

/// Whether `memory` is workspace of which no view in `written` holds a part.
static bool isUntouched(Value memory, ArrayRef<Value> written) {
  if (!getBuffer(memory).getDefiningOp<tile::WorkspaceOp>() ||
      llvm::is_contained(written, memory))
    return false;
  auto touches = [&](Value view) { return mayAlias(view, memory); };
  return llvm::none_of(written, touches) && /*not empty*/ touches(memory);
}

/// Checks that each read of untouched workspace follows a store of its program.
static LogicalResult checkOwnStores(Launch launch, BlockArgument memory) {
  Accesses accesses(memory);
  DenseMap<Operation *, size_t> order;
  launch.kernel.walk([&](Operation *op) { order.insert({op, order.size()}); });
  for (Operation *read : accesses.reads) {
    auto serves = [&](Operation *store) {
      return order.at(store) < order.at(read) &&
             mayOverlapInProgram(launch, store, read);
    };
    if (llvm::none_of(accesses.writes, serves)) {
      InFlightDiagnostic diag =
          emitViolation(read, 3)
          << launch.describe(memory)
          << " is read before anything wrote it; fill it in an earlier launch";
      diag.attachNote(launch.op.getLoc()) << "launched here";
      return diag;
    }
  }
  return success();
}

LogicalResult checkInitialization(func::FuncOp host,
                                  ArrayRef<Launch> launches) {
  bool initialized = true;
  SmallVector<Value> written;
  for (Launch launch : launches) {
    SmallVector<BlockArgument> memories = launch.getMemories();
    for (BlockArgument memory : memories)
      if (!launch.kernel.getNondet() &&
          isUntouched(launch.getOperand(memory), written))
        initialized &= succeeded(checkOwnStores(launch, memory));
    for (BlockArgument memory : memories)
      if (tile::isWritten(memory))
        written.push_back(launch.getOperand(memory));
  }

  Operation *exit = host.front().getTerminator();
  for (auto [index, result] : llvm::enumerate(exit->getOperands())) {
    if (!isUntouched(result, written))
      continue;
    emitViolation(exit, 3) << "no launch writes the result '"
                           << tile::getResultName(host, index)
                           << "'; pass it to a kernel that stores to it";
    initialized = false;
  }
  return success(initialized);
}

} // namespace gdn::determinism
