// A memref of the host function, as expressions.

#ifndef GDN_LIB_TARGET_HOST_VIEW_H
#define GDN_LIB_TARGET_HOST_VIEW_H

#include "Expressions.h"

#include "mlir/Dialect/Utils/ReshapeOpsUtils.h"
#include "mlir/IR/BuiltinTypes.h"

#include "llvm/ADT/SmallBitVector.h"

namespace gdn::plan {

using Values = llvm::SmallVector<ValueId, 4>;

/// The functions that make one view from another also add the requirements
/// under which it stays inside its buffer.
struct View {
  /// Row-major strides, for `sizes`.
  void makeDense(Expressions &exprs);

  View slice(Expressions &exprs, const Values &offsets, const Values &counts,
             const Values &steps, const llvm::SmallBitVector &dropped) const;
  View expand(Expressions &exprs,
              llvm::ArrayRef<mlir::ReassociationIndices> groups,
              const Values &newSizes) const;
  View collapse(Expressions &exprs,
                llvm::ArrayRef<mlir::ReassociationIndices> groups) const;
  View transpose(mlir::AffineMap permutation) const;
  /// The bytes from `begin` to `end` of each row, as `type`.
  View field(Expressions &exprs, mlir::MemRefType type, int64_t begin,
             int64_t end) const;

  /// Requires the sizes and strides that `type` fixes, as kernels build them
  /// in.
  void conform(Expressions &exprs, mlir::MemRefType type);

  Base base = Base::None;
  uint32_t index = 0;
  /// What messages call the buffer, as in "'x'".
  std::string label;
  /// In elements, as are the strides.
  ValueId offset = 0;
  Values sizes, strides;

private:
  View withoutDimensions() const { return {base, index, label, offset}; }
  /// Positive if the stride of `dim` separates two elements.
  ValueId hasStride(Expressions &exprs, size_t dim) const;
};

} // namespace gdn::plan

#endif // GDN_LIB_TARGET_HOST_VIEW_H
