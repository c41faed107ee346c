// Checks an op against its signature.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::signature;

namespace {
/// Checks that dimensions of one name have one size in all of an op's values.
class ShapeChecker {
public:
  explicit ShapeChecker(Operation *op) : op(op) {}

  LogicalResult check(const FieldValue &checked);
  /// Binds N, once B is bound.
  LogicalResult checkSequences();
  LogicalResult check(const Limit &limit);

private:
  struct Binding {
    int64_t size;
    StringRef source;
  };

  Operation *op;
  DenseMap<StringRef, Binding> bindings;
};
} // namespace

LogicalResult ShapeChecker::check(const FieldValue &checked) {
  StringRef name = checked.field->nameInOp;
  auto type = cast<ShapedType>(checked.value.getType());
  auto complain = [&](StringRef dim) {
    InFlightDiagnostic diag = op->emitOpError("needs '") << name << "' as [";
    interleaveComma(checked.dims, diag,
                    [&](Dim each) { diag << StringRef(each.name); });
    return std::move(diag) << "], got " << type << ": " << dim;
  };
  for (auto [dim, size] : zip_equal(checked.dims, type.getShape())) {
    if (int64_t fixed = 0; llvm::to_integer(dim.name, fixed) && size != fixed)
      return complain("the size ") << fixed << " is fixed";
    if (!dim.isDynamic && size < 1)
      return complain(dim.name) << " must be static and positive";
    if (!dim.isDynamic && size > kMaxStaticSize)
      return complain(dim.name) << " must be at most " << kMaxStaticSize;
    if (ShapedType::isDynamic(size))
      continue;
    Binding first = bindings.try_emplace(dim.name, size, name).first->second;
    if (first.size != size)
      return complain(dim.name)
             << " is " << first.size << " in '" << first.source << "'";
  }
  return success();
}

LogicalResult ShapeChecker::checkSequences() {
  auto computing = dyn_cast<Operator>(op);
  auto batch = bindings.find("B");
  if (!computing || !computing.getCuSeqlens()) {
    if (batch != bindings.end())
      bindings.insert({"N", Binding(batch->second)});
    return success();
  }
  if (batch != bindings.end() && batch->second.size != 1)
    return op->emitOpError("needs a batch of 1 with 'cu_seqlens', but '")
           << batch->second.source << "' has " << batch->second.size;
  int64_t count = computing.getCuSeqlens().getType().getDimSize(0);
  if (count == 0)
    return op->emitOpError("needs at least one entry in 'cu_seqlens'");
  if (ShapedType::isStatic(count))
    bindings.insert({"N", {count - 1, "cu_seqlens"}});
  return success();
}

LogicalResult ShapeChecker::check(const Limit &limit) {
  auto [size, source] = bindings.lookup(limit.dim);
  int64_t least = limit.least + bindings.lookup(limit.base).size;
  int64_t divisor = std::max<int64_t>(bindings.lookup(limit.divisor).size, 1);
  if (source.empty() ||
      (least <= size && size <= limit.most && size % divisor == 0))
    return success();
  InFlightDiagnostic diag = op->emitOpError();
  for (StringRef rest = limit.message; !rest.empty();) {
    auto [text, after] = rest.split('{');
    auto [blank, next] = after.split('}');
    diag << text;
    if (blank == "source")
      diag << source;
    else if (blank == "least" || blank == "most")
      diag << (blank == "least" ? least : limit.most);
    else if (!blank.empty())
      diag << bindings.lookup(blank).size;
    rest = next;
  }
  return diag;
}

/// No op takes a tensor of the other mode.
static LogicalResult verifyMode(Operator op, const FieldValue &checked) {
  auto type = dyn_cast<RankedTensorType>(checked.value.getType());
  auto carried =
      dyn_cast_if_present<DeterminismAttr>(type ? type.getEncoding() : nullptr);
  Mode mode = op.getDeterminism().getMode();
  if (carried && carried.getMode() != mode)
    return op.emitOpError("is '")
           << stringifyEnum(mode) << "', but " << type << " belongs to '"
           << stringifyEnum(carried.getMode()) << "'";
  if (!carried && checked.field->carriesMode)
    return op.emitOpError("needs the type of '")
           << checked.field->nameInOp << "' to have the encoding "
           << DeterminismAttr::get(op.getContext(), mode) << ", got " << type;
  return success();
}

LogicalResult gdn::verifySignature(Operation *op) {
  // A misspelt option would otherwise be dropped in silence.
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!attribute.getName().strref().contains('.'))
      return op->emitOpError("has no option ") << attribute.getName();

  SmallVector<FieldValue> values = getFieldValues(op);
  ShapeChecker shapes(op);
  for (const FieldValue &checked : values) {
    // The types of gradients are inferred.
    if (checked.dims.empty() || !checked.field->variable.empty())
      continue;
    if (checked.dims[0].name.starts_with("N") &&
        failed(shapes.checkSequences()))
      return failure();
    if (failed(shapes.check(checked)))
      return failure();
  }
  for (const Limit &limit : getSignature(op).limits)
    if (failed(shapes.check(limit)))
      return failure();
  auto computing = dyn_cast<Operator>(op);
  return failure(computing && llvm::any_of(values, [&](const FieldValue &each) {
                   return failed(verifyMode(computing, each));
                 }));
}
