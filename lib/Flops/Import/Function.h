// Writes one function of an imported model.

#ifndef GDN_LIB_FLOPS_IMPORT_FUNCTION_H
#define GDN_LIB_FLOPS_IMPORT_FUNCTION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace gdn::importer {

/// Activations are bf16 of the shape [B, T, features]. A value's location holds
/// the name that it is printed with.
class Function {
public:
  using Value = mlir::Value;
  using Sizes = llvm::SmallVector<mlir::OpFoldResult, 4>;

  /// Adds a function without arguments to the end of `module`.
  Function(mlir::ModuleOp module, const llvm::Twine &name);

  mlir::func::FuncOp getOp() const { return op; }
  mlir::OpBuilder &getBuilder() { return builder; }
  mlir::Location named(const llvm::Twine &name);

  /// The argument with this `tile.name`, which is added on first use.
  Value getArgument(const llvm::Twine &name, mlir::Type type);
  Value getWeight(const llvm::Twine &name, llvm::ArrayRef<int64_t> shape);
  /// An argument whose sizes follow from the row, as `gdn.holds` says.
  Value getInput(llvm::StringRef name, llvm::StringRef holds,
                 mlir::Type element, llvm::ArrayRef<int64_t> shape);
  void finish(mlir::ValueRange results);

  /// Says which part of the model a counted op belongs to.
  static void label(mlir::Operation *counted, llvm::StringRef part);
  /// Takes its name from `weight`, which is [outputs, inputs].
  Value linear(Value x, Value weight, llvm::StringRef part);

  // None of these costs anything, but each passes gradients on.

  Value add(Value x, Value y);
  Value multiply(Value x, Value y);
  /// The same elements, as [1, ?, features].
  Value regroup(Value x, int64_t features);
  /// [B, T, heads * size] to [B, T, heads, size], and back.
  Value splitHeads(Value x, int64_t heads);
  Value joinHeads(Value x);
  /// `size` entries of the dimension `dim`, from `start` on.
  Value slice(Value x, unsigned dim, int64_t start, int64_t size);
  /// Overwrites a corner of `into` with `x`, less the features that do not fit.
  /// It stands in for a scatter or a broadcast product.
  Value blend(Value into, Value x);
  /// One element of `x`, and any number of copies of it. They stand in for a
  /// gather or a sum.
  Value getElement(Value x);
  Value spread(Value x, llvm::ArrayRef<mlir::OpFoldResult> sizes);
  /// The same, for the tokens of `x` and with other `features`.
  Value resize(Value x, llvm::ArrayRef<int64_t> features);
  /// This one stops the gradient.
  Value detach(Value x);

  Sizes getSizes(Value x);
  mlir::OpFoldResult getSize(Value x, unsigned dim);
  mlir::OpFoldResult constant(int64_t size) {
    return builder.getIndexAttr(size);
  }
  Sizes repeat(int64_t size, size_t count) {
    return Sizes(count, constant(size));
  }

private:
  mlir::func::FuncOp op;
  mlir::OpBuilder builder;
  llvm::StringMap<Value> arguments;
};

inline mlir::RankedTensorType getTensorType(mlir::Value x) {
  return llvm::cast<mlir::RankedTensorType>(x.getType());
}

inline int64_t getFeatures(mlir::Value x) {
  return getTensorType(x).getShape().back();
}

} // namespace gdn::importer

#endif // GDN_LIB_FLOPS_IMPORT_FUNCTION_H
