#include "gdn/Dialect/Gdn/IR/Fields.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::signature;

const Signature &gdn::getSignature(Operation *op) {
  return signature::get(op->getName().stripDialect());
}

/// Without the sizes of segments, only the last value of a list is optional.
static Value getValue(Operation *op, const Field &field) {
  ValueRange values = op->getResults();
  if (!field.isResult)
    values = op->getOperands();
  auto sizes = op->getAttrOfType<DenseI32ArrayAttr>("operandSegmentSizes");
  if (field.isResult || !sizes)
    return field.position < values.size() ? values[field.position] : Value();
  ArrayRef<int32_t> earlier = sizes.asArrayRef().take_front(field.position);
  return sizes[field.position] ? values[llvm::sum_of(earlier)] : Value();
}

SmallVector<FieldValue> gdn::getFieldValues(Operation *op) {
  const Signature &signature = getSignature(op);
  const Field *slots = signature.find("slots");
  SmallVector<FieldValue> found;
  unsigned gradients = 0;
  for (const Field &field : signature.fields) {
    Value value;
    if (!field.isAttribute() && field.variable.empty())
      value = getValue(op, field);
    // The verifier may come here before the results are counted.
    else if (field.isResult && gradients < op->getNumResults() &&
             getValue(op, *signature.find(field.variable)))
      value = op->getResult(gradients++);
    if (!value)
      continue;
    FieldValue &added = found.emplace_back(&field, value);
    bool isSwapped = !field.swapFlag.empty() && op->getAttr(field.swapFlag);
    Value model = field.variable.empty()
                      ? value
                      : getValue(op, *signature.find(field.variable));
    auto type = dyn_cast<ShapedType>(model.getType());
    bool isLonger = type && type.getRank() > std::ssize(field.dims);
    for (size_t axis = 0; axis < field.getRank(isLonger); ++axis)
      added.dims.push_back(field.getDim(axis, isSwapped));
    if (field.kind == Kind::Pool && !getValue(op, *slots))
      added.dims[0] = slots->getDim(0, false);
  }
  return found;
}

Value gdn::findResult(Operation *op, Name name, bool ifUsed) {
  for (const FieldValue &result : getFieldValues(op))
    if (result.field->name == name && !(ifUsed && result.value.use_empty()))
      return result.value;
  return {};
}

SizeSource gdn::findSize(OpResult result, unsigned axis) {
  SmallVector<FieldValue> all = getFieldValues(result.getOwner());
  Name name = std::ranges::find(all, Value(result), &FieldValue::value)
                  ->dims[axis]
                  .name;
  if (name == "N") {
    for (const FieldValue &operand : all)
      if (operand.field->kind == Kind::Boundaries)
        return {operand.value, 0, -1};
    name = "B";
  }
  for (const FieldValue &operand : all)
    for (auto [position, dim] : llvm::enumerate(operand.dims))
      if (dim.name == name && !operand.field->isResult)
        return {operand.value, unsigned(position), 0};
  llvm_unreachable("no operand has this dimension");
}
