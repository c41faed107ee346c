// Translates a kernel's index arithmetic into linear constraints.

#ifndef GDN_LIB_ANALYSIS_DETERMINISM_INDEXMODEL_H
#define GDN_LIB_ANALYSIS_DETERMINISM_INDEXMODEL_H

#include "Constraints.h"
#include "Launch.h"

namespace gdn::determinism {

/// One of the two executions that a model compares.
enum class Side { First, Second };

/// What is known of the integers in two executions of a launch's code. Index
/// and i64 values are unbounded integers, and i1 values are 0 or 1. What the
/// model does not understand is a variable that may hold anything, so every
/// real pair of executions satisfies the constraints.
class IndexModel : public Constraints {
public:
  /// The executions differ only inside `scope`: the kernel for two programs, a
  /// loop for two of its iterations, or null.
  IndexModel(Launch launch, mlir::Operation *scope)
      : launch(launch), scope(scope) {}

  Linear evaluate(mlir::OpFoldResult value, Side side = Side::First);
  Linear getProgramId(unsigned axis, Side side);
  Linear getSize(mlir::Value memory, int64_t dim);
  Linear multiply(const Linear &lhs, const Linear &rhs);

  /// Adds that `side` is executing `op`: the loops around it are in range, and
  /// the branches around it were taken.
  void assumeRunning(mlir::Operation *op, Side side);

private:
  Linear evaluateArgument(mlir::BlockArgument argument, Side side);
  Linear evaluateResult(mlir::OpResult result, Side side);
  Linear evaluateBinary(mlir::Operation *op, const Linear &lhs,
                        const Linear &rhs);
  Linear evaluateLogic(mlir::Operation *op, const Linear &lhs,
                       const Linear &rhs);

  /// The variable for `function(operands)`, so that equal terms are one
  /// variable on both sides. `define` adds its facts the first time.
  Linear apply(llvm::StringRef function, std::vector<Linear> operands,
               llvm::function_ref<void(const Linear &)> define = nullptr);
  /// Stands for a memref among the operands of `apply`.
  Linear identify(mlir::Value memory);

  Linear minimum(const Linear &lhs, const Linear &rhs);
  Linear maximum(const Linear &lhs, const Linear &rhs);
  Linear select(const Linear &condition, const Linear &ifTrue,
                const Linear &ifFalse);
  Linear isLess(const Linear &lhs, const Linear &rhs);
  Linear compare(mlir::arith::CmpIPredicate predicate, const Linear &lhs,
                 const Linear &rhs);
  Linear floorDivide(const Linear &lhs, const Linear &rhs);
  Linear floorModulo(const Linear &lhs, const Linear &rhs);
  /// `function(lhs, rhs)`, which is `value` unless an operand is negative.
  Linear unlessNegative(llvm::StringRef function, const Linear &lhs,
                        const Linear &rhs, const Linear &value);

  struct Product {
    Linear count, unit, value;
  };
  struct Span {
    Linear edges, index, start, length;
  };
  struct Piece {
    Linear edges, slot, span, piece;
    uint64_t size;
  };
  struct PoolSlot {
    Linear slots, index, slot;
  };
  Span getSpan(tile::SpanOp op, Side side);
  Piece getPiece(tile::FindPieceOp op, Side side);
  Linear getPoolSlot(tile::PoolSlotOp op, Side side);

  Launch launch;
  mlir::Operation *scope;
  llvm::DenseMap<mlir::Value, Linear> values[2];
  llvm::DenseMap<mlir::Value, int64_t> memories;
  std::map<std::pair<std::string, std::vector<Linear>>, Linear> applications;
  // Terms that are not linear but monotonic. Each new one is ordered against
  // the earlier ones of its kind.
  std::vector<Product> products;
  std::vector<Span> spans;
  std::vector<Piece> pieces;
  /// These have no order, but each new one differs from the earlier ones.
  std::vector<PoolSlot> poolSlots;
};

} // namespace gdn::determinism

#endif // GDN_LIB_ANALYSIS_DETERMINISM_INDEXMODEL_H
