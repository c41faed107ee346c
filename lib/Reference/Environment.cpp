#include "Environment.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

static llvm::Error refuse(Operation *op, const Twine &reason) {
  auto location = op->getLoc()->findInstanceOf<FileLineColLoc>();
  std::string line =
      location ? " on line " + std::to_string(location.getLine()) : "";
  return llvm::createStringError("'" + op->getName().getStringRef() + "'" +
                                 line + " " + reason);
}

std::optional<Element> reference::getElement(Type type) {
  return parseElement(llvm::to_string(getElementTypeOrSelf(type)));
}

Environment::Environment(func::FuncOp function,
                         MutableArrayRef<HostTensor> inputs) {
  for (auto [argument, input] :
       llvm::zip_equal(function.getArguments(), inputs)) {
    if (isa<FloatType>(argument.getType()))
      scalars[argument] = FloatAttr::get(argument.getType(), input.get(0));
    bind(argument, View(input, input.getElement()));
  }
}

void Environment::bind(Value value, View view) {
  views.insert_or_assign(value, std::move(view));
}

llvm::Error Environment::allocate(Value value, ArrayRef<int64_t> shape) {
  llvm::Expected<HostTensor> tensor = HostTensor::zeros(Element::F64, shape);
  if (!tensor)
    return tensor.takeError();
  bind(value, View(storage.emplace_back(std::move(*tensor)),
                   getElement(value.getType()).value_or(Element::F64)));
  return llvm::Error::success();
}

llvm::Error Environment::copyPool(Value pool) {
  View given = getView(pool);
  if (llvm::Error error = allocate(pool, given.getShape()))
    return error;
  given.copyTo(storage.back());
  unclaimed[pool].assign(given.getShape().empty() ? 1 : given.getSize(0), true);
  return llvm::Error::success();
}

View Environment::claimState(Value pool, int64_t slot) {
  unclaimed[pool][slot] = false;
  return getView(pool)[slot];
}

std::optional<View> Environment::getViewIfPresent(Value value) const {
  return value ? std::optional(getView(value)) : std::nullopt;
}

double Environment::getFloat(Value value) const {
  return cast<FloatAttr>(scalars.at(value)).getValueAsDouble();
}

int64_t Environment::getIndex(OpFoldResult index) const {
  auto value = dyn_cast<Value>(index);
  return cast<IntegerAttr>(value ? scalars.at(value) : cast<Attribute>(index))
      .getInt();
}

Extents Environment::getIndices(ArrayRef<OpFoldResult> indices) const {
  return llvm::map_to_vector<4>(
      indices, [&](OpFoldResult index) { return getIndex(index); });
}

llvm::Error Environment::evaluateGlue(Operation *op) {
  return TypeSwitch<Operation *, llvm::Error>(op)
      .Case([&](tensor::DimOp dim) { return evaluateDim(dim); })
      .Case([&](tensor::ExtractSliceOp slice) { return evaluateSlice(slice); })
      .Case([&](tensor::CollapseShapeOp collapse) {
        return evaluateCollapse(collapse);
      })
      .Case([&](tensor::ExpandShapeOp expand) {
        return reshape(op, getIndices(expand.getMixedOutputShape()));
      })
      .Case([&](tensor::CastOp cast) {
        return reshape(op, getView(cast.getSource()).getShape());
      })
      .Default([&](Operation *) { return evaluateScalar(op); });
}

llvm::Error Environment::evaluateDim(tensor::DimOp op) {
  View source = getView(op.getSource());
  int64_t axis = getIndex(op.getIndex());
  if (axis < 0 || axis >= std::ssize(source.getShape()))
    return refuse(op, "asks for axis " + Twine(axis) + " of " +
                          describeShape(source.getShape()));
  scalars[op] = IntegerAttr::get(op.getType(), source.getSize(axis));
  return llvm::Error::success();
}

llvm::Error Environment::evaluateSlice(tensor::ExtractSliceOp op) {
  View view = getView(op.getSource());
  Extents starts = getIndices(op.getMixedOffsets()),
          sizes = getIndices(op.getMixedSizes()),
          steps = getIndices(op.getMixedStrides());
  llvm::SmallBitVector dropped = op.getDroppedDims();
  Extents shape;
  for (auto [axis, start, size, step] : llvm::enumerate(starts, sizes, steps)) {
    int64_t extent = view.getSize(axis);
    int64_t room = step < 0 ? -start : extent - 1 - start;
    bool fits = size == 0 || (size > 0 && start >= 0 && start < extent &&
                              (step == 0 || size - 1 <= room / step));
    if (!fits)
      return refuse(op, "takes " + Twine(size) + " positions from " +
                            Twine(start) + " on, along an axis of " +
                            Twine(extent));
    view = view.slice(axis, start, size, step);
    if (!dropped[axis])
      shape.push_back(size);
  }
  // Strides can always express that an axis of 1 is left out.
  bind(op, view.reshaped(shape).value());
  return llvm::Error::success();
}

llvm::Error Environment::evaluateCollapse(tensor::CollapseShapeOp op) {
  View source = getView(op.getSrc());
  Extents shape;
  for (const ReassociationIndices &group : op.getReassociationIndices())
    shape.push_back(
        llvm::product_of(source.getShape().slice(group.front(), group.size())));
  return reshape(op, shape);
}

llvm::Error Environment::reshape(Operation *op, ArrayRef<int64_t> shape) {
  View source = getView(op->getOperand(0));
  Value result = op->getResult(0);
  ArrayRef<int64_t> declared = cast<ShapedType>(result.getType()).getShape();
  if (countBytes(shape, 1) != countBytes(source.getShape(), 1) ||
      failed(verifyCompatibleShape(shape, declared)))
    return refuse(op, "cannot make " + describeShape(declared) + " of " +
                          describeShape(source.getShape()));
  if (std::optional<View> view = source.reshaped(shape)) {
    bind(result, *view);
    return llvm::Error::success();
  }
  if (llvm::Error error = allocate(result, shape))
    return error;
  source.copyTo(storage.back());
  return llvm::Error::success();
}

/// MLIR's folders already define every op of `arith` on constants.
llvm::Error Environment::evaluateScalar(Operation *op) {
  if (op->getNumResults() != 1 ||
      !op->getResult(0).getType().isIntOrIndexOrFloat())
    return refuse(op, "is not an op that the reference knows");

  // A folder may rewrite its op in place, so it gets a copy.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> results;
  while (results.empty()) {
    auto operands = llvm::map_to_vector(
        (*copy)->getOperands(), [&](Value v) { return scalars.lookup(v); });
    if (failed((*copy)->fold(operands, results)))
      break;
  }
  Attribute result;
  if (!results.empty()) {
    auto value = dyn_cast<Value>(results.front());
    result = value ? scalars.lookup(value) : cast<Attribute>(results.front());
  }
  if (!isa_and_present<IntegerAttr, FloatAttr>(result))
    return refuse(op, "has no value for these operands");
  scalars[op->getResult(0)] = result;
  return llvm::Error::success();
}
