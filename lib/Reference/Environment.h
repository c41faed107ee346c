// The values of a gdn function, and the ops that connect its operators.

#ifndef GDN_LIB_REFERENCE_ENVIRONMENT_H
#define GDN_LIB_REFERENCE_ENVIRONMENT_H

#include "View.h"

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include <deque>

namespace gdn::reference {

/// Of a scalar or of a tensor's elements.
std::optional<Element> getElement(mlir::Type type);

class Environment {
public:
  /// The views of the arguments point into `inputs`.
  Environment(mlir::func::FuncOp function,
              llvm::MutableArrayRef<HostTensor> inputs);

  /// Runs a view op, which copies nothing where it can, or scalar arithmetic.
  llvm::Error evaluateGlue(mlir::Operation *op);

  /// Gives `value` new f64 storage, full of zeros.
  llvm::Error allocate(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  void bind(mlir::Value value, View view);

  /// Moves `pool` to storage of its own, so that the input stays as it is.
  llvm::Error copyPool(mlir::Value pool);
  /// A state of a pool that has been copied, for an op to change.
  View claimState(mlir::Value pool, int64_t slot);
  /// For each state, whether no op has claimed it.
  const std::vector<bool> &getUnclaimed(mlir::Value pool) const {
    return unclaimed.at(pool);
  }

  View getView(mlir::Value value) const { return views.at(value); }
  /// For an optional operand or result.
  std::optional<View> getViewIfPresent(mlir::Value value) const;
  double getFloat(mlir::Value value) const;

private:
  int64_t getIndex(mlir::OpFoldResult index) const;
  Extents getIndices(llvm::ArrayRef<mlir::OpFoldResult> indices) const;

  llvm::Error evaluateDim(mlir::tensor::DimOp op);
  llvm::Error evaluateSlice(mlir::tensor::ExtractSliceOp op);
  llvm::Error evaluateCollapse(mlir::tensor::CollapseShapeOp op);
  /// Binds the result of `op` to its first operand in another shape.
  llvm::Error reshape(mlir::Operation *op, llvm::ArrayRef<int64_t> shape);
  llvm::Error evaluateScalar(mlir::Operation *op);

  llvm::DenseMap<mlir::Value, View> views;
  llvm::DenseMap<mlir::Value, mlir::Attribute> scalars;
  llvm::DenseMap<mlir::Value, std::vector<bool>> unclaimed;
  /// A deque, since views point into it.
  std::deque<HostTensor> storage;
};

} // namespace gdn::reference

#endif // GDN_LIB_REFERENCE_ENVIRONMENT_H
