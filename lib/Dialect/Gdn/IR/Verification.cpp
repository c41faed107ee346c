#include "Verification.h"

using namespace mlir;
using namespace gdn;

/// Far above any model, and low enough that products of sizes cannot overflow.
static constexpr int64_t kMaxFixedSize = 1 << 24;

LogicalResult ShapeChecker::check(StringRef operand, Value value,
                                  ArrayRef<Dim> dims) {
  if (!value)
    return success();
  auto type = cast<ShapedType>(value.getType());
  for (auto [dim, size] : zip_equal(dims, type.getShape())) {
    if (!dim.dynamic && size < 1)
      return complain(operand, type, dims)
             << dim.name << " must be static and positive";
    if (!dim.dynamic && size > kMaxFixedSize)
      return complain(operand, type, dims)
             << dim.name << " must be at most " << kMaxFixedSize;
    if (ShapedType::isDynamic(size))
      continue;
    Binding &first =
        bindings.try_emplace(dim.name, Binding{size, operand}).first->second;
    if (first.size != size)
      return complain(operand, type, dims) << dim.name << " is " << first.size
                                           << " in '" << first.operand << "'";
  }
  return success();
}

LogicalResult ShapeChecker::checkSequences(Value boundaries) {
  auto batch = bindings.find(kBatch.name);
  if (!boundaries) {
    if (batch != bindings.end())
      bindings.insert({kSequences.name, Binding(batch->second)});
    return success();
  }
  if (batch != bindings.end() && batch->second.size != 1)
    return op->emitOpError("needs a batch of 1 with 'cu_seqlens', but '")
           << batch->second.operand << "' has " << batch->second.size;
  int64_t count = cast<ShapedType>(boundaries.getType()).getDimSize(0);
  if (count == 0)
    return op->emitOpError("needs at least one entry in 'cu_seqlens'");
  if (ShapedType::isStatic(count))
    bindings.insert({kSequences.name, {count - 1, "cu_seqlens"}});
  return success();
}

InFlightDiagnostic ShapeChecker::complain(StringRef operand, Type type,
                                          ArrayRef<Dim> dims) {
  InFlightDiagnostic diag = op->emitOpError("needs '") << operand << "' as [";
  interleaveComma(dims, diag, [&](const Dim &dim) { diag << dim.name; });
  return std::move(diag) << "], got " << type << ": ";
}

DeterminismAttr gdn::getMode(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type ? dyn_cast_if_present<DeterminismAttr>(type.getEncoding())
              : nullptr;
}

LogicalResult gdn::verifyOptions(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!attribute.getName().strref().contains('.'))
      return op->emitOpError("has no option ") << attribute.getName();

  auto computing = dyn_cast<Operator>(op);
  if (!computing)
    return success();
  Mode mode = computing.getDeterminism().getMode();
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (DeterminismAttr other = getMode(value);
        other && other.getMode() != mode)
      return op->emitOpError("is '")
             << stringifyEnum(mode) << "', but " << value.getType()
             << " belongs to '" << stringifyEnum(other.getMode()) << "'";
  return success();
}
