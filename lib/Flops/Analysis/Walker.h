// Adds up the cost of a function through its calls, loops, branches and
// launches.

#ifndef GDN_LIB_FLOPS_ANALYSIS_WALKER_H
#define GDN_LIB_FLOPS_ANALYSIS_WALKER_H

#include "Counter.h"

#include "gdn/Dialect/Tile/IR/Tile.h"

namespace gdn::flops {

using Facts = std::vector<Fact>;

/// What running a block costs and gives.
struct Outcome {
  Tally tally;
  Facts results;
};

class Walker {
public:
  explicit Walker(Counter &counter) : counter(counter), atoms(counter.atoms) {}

  /// Fails on recursion.
  llvm::Expected<Outcome> run(mlir::func::FuncOp entry, const Facts &arguments);

private:
  Outcome walkFunction(mlir::FunctionOpInterface function, Facts arguments);
  Outcome walkBlock(mlir::Block &block, const Facts &arguments);
  Outcome walkOp(mlir::Operation *op);
  Outcome walkCall(mlir::func::CallOp call);
  Outcome walkLoop(mlir::scf::ForOp loop);
  Outcome walkBranch(mlir::scf::IfOp branch);
  Outcome walkLaunch(tile::LaunchOp launch);
  Outcome giveUp(std::string reason);

  Facts getFacts(mlir::ValueRange values);
  /// Of a tally that was made with the variable `counter.depth`.
  Tally sum(const Formula &count, Tally tally);

  Counter &counter;
  Atoms &atoms;
  mlir::SymbolTableCollection symbols;
  /// The functions that are being walked, outermost first.
  llvm::SmallVector<mlir::FunctionOpInterface> active;
  unsigned nesting = 0;
  /// By callee, loop depth and arguments: layers repeat.
  std::map<std::tuple<mlir::Operation *, unsigned, Facts>, Outcome> calls;
  std::string refusal;
};

} // namespace gdn::flops

#endif // GDN_LIB_FLOPS_ANALYSIS_WALKER_H
