// Joins an op to its signature: its values with their dimensions, and what
// follows from those.

#ifndef GDN_DIALECT_GDN_IR_FIELDS_H
#define GDN_DIALECT_GDN_IR_FIELDS_H

#include "gdn/Signature/Signature.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"

namespace gdn {

using signature::kLimbCount;

/// An operand or a result that is present.
struct FieldValue {
  const signature::Field *field;
  mlir::Value value;
  /// In the order of the value's type, without that of limbs.
  llvm::SmallVector<signature::Dim, 5> dims;
};

const signature::Signature &getSignature(mlir::Operation *op);
/// The operands, and then the results.
llvm::SmallVector<FieldValue> getFieldValues(mlir::Operation *op);
/// By its public name. Null if it is absent, or with `ifUsed` has no use.
mlir::Value findResult(mlir::Operation *op, signature::Name name, bool ifUsed);

/// The size of `axis` of `operand`, plus `offset`.
struct SizeSource {
  mlir::Value operand;
  unsigned axis;
  int64_t offset;
};

/// For a dynamic dimension.
SizeSource findSize(mlir::OpResult result, unsigned axis);

/// `getSize(operand, axis)` gives a `Size`.
template <typename Size>
llvm::SmallVector<Size, 4> inferShape(mlir::OpResult result, auto getSize) {
  llvm::SmallVector<Size, 4> shape;
  for (int64_t size : cast<mlir::ShapedType>(result.getType()).getShape()) {
    if (mlir::ShapedType::isStatic(size)) {
      shape.push_back(size);
      continue;
    }
    SizeSource source = findSize(result, shape.size());
    shape.push_back(getSize(source.operand, source.axis) + source.offset);
  }
  return shape;
}

llvm::LogicalResult verifySignature(mlir::Operation *op);
llvm::LogicalResult verifyDeltaRule(mlir::Operation *op);

template <typename Op>
struct HasSignature : mlir::OpTrait::TraitBase<Op, HasSignature> {
  static llvm::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifySignature(op);
  }
};

/// A member for each variable and parameter, named as its getter is.
template <typename Op>
struct GradientsOf;
#define GET_GRADIENTS
#include "gdn/Dialect/Gdn/IR/GdnSignatures.inc"

template <typename Op>
struct GivesGradients : mlir::OpTrait::TraitBase<Op, GivesGradients> {
  using Gradients = GradientsOf<Op>;
  /// The results; one that is absent is null.
  Gradients getAllGradients() { return {this->getOperation(), false}; }
  /// So is one that has no use.
  Gradients getUsedGradients() { return {this->getOperation(), true}; }
};

} // namespace gdn

#endif // GDN_DIALECT_GDN_IR_FIELDS_H
