#include "Function.h"

#include "gdn/Dialect/Gdn/IR/Gdn.h"
#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Flops/Analysis.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::importer;

Function::Function(ModuleOp module, const Twine &name)
    : builder(OpBuilder::atBlockEnd(module.getBody())) {
  op = func::FuncOp::create(builder, named(name), name.str(),
                            builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(op.addEntryBlock());
}

Location Function::named(const Twine &name) {
  return NameLoc::get(builder.getStringAttr(name));
}

Value Function::getArgument(const Twine &name, Type type) {
  Value &argument = arguments[name.str()];
  if (!argument) {
    unsigned index = op.getNumArguments();
    DictionaryAttr attributes = builder.getDictionaryAttr(
        builder.getNamedAttr(tile::kNameAttr, builder.getStringAttr(name)));
    // Only a function type that cannot be built makes this fail.
    std::ignore = op.insertArgument(index, type, attributes, named(name));
    argument = op.getArgument(index);
  }
  assert(argument.getType() == type && "two arguments have one name");
  return argument;
}

Value Function::getWeight(const Twine &name, ArrayRef<int64_t> shape) {
  return getArgument(name, RankedTensorType::get(shape, builder.getBF16Type()));
}

Value Function::getInput(StringRef name, StringRef holds, Type element,
                         ArrayRef<int64_t> shape) {
  Value input = getArgument(name, RankedTensorType::get(shape, element));
  op.setArgAttr(cast<BlockArgument>(input).getArgNumber(), flops::kHoldsAttr,
                builder.getStringAttr(holds));
  return input;
}

void Function::finish(ValueRange results) {
  func::ReturnOp::create(builder, op.getLoc(), results);
  op.setType(builder.getFunctionType(op.getArgumentTypes(), results));
}

void Function::label(Operation *counted, StringRef part) {
  if (!part.empty())
    counted->setAttr(flops::kPartAttr,
                     StringAttr::get(counted->getContext(), part));
}

Value Function::linear(Value x, Value weight, StringRef part) {
  SmallVector<int64_t> shape(getTensorType(x).getShape());
  shape.back() = getTensorType(weight).getDimSize(0);
  Type type = getTensorType(x).clone(shape);
  StringRef name = cast<NameLoc>(weight.getLoc()).getName().strref();
  auto product = LinearOp::create(
      builder, named(name + "_out"), type,
      DeterminismAttr::get(builder.getContext(), Mode::Det), x, weight,
      /*bias=*/nullptr, /*schedule=*/nullptr);
  label(product, part);
  return product;
}

Value Function::add(Value x, Value y) {
  return arith::AddFOp::create(builder, named("sum"), x, y);
}

Value Function::multiply(Value x, Value y) {
  return arith::MulFOp::create(builder, named("gated"), x, y);
}

OpFoldResult Function::getSize(Value x, unsigned dim) {
  return tensor::getMixedSize(builder, named("size"), x, dim);
}

Function::Sizes Function::getSizes(Value x) {
  return tensor::getMixedSizes(builder, named("size"), x);
}

static Value expand(OpBuilder &builder, Value x,
                    ArrayRef<ReassociationIndices> groups,
                    ArrayRef<OpFoldResult> sizes) {
  Type type = getTensorType(x).clone(decomposeMixedValues(sizes).first);
  return tensor::ExpandShapeOp::create(builder, x.getLoc(), type, x, groups,
                                       sizes);
}

Value Function::regroup(Value x, int64_t features) {
  SmallVector<ReassociationIndices> all{{0, 1, 2}};
  Value flat = tensor::CollapseShapeOp::create(builder, named("flat"), x, all);
  Value tokens = arith::DivUIOp::create(
      builder, named("tokens"), cast<Value>(getSize(flat, 0)),
      arith::ConstantIndexOp::create(builder, named("size"), features));
  return expand(builder, flat, all, {constant(1), tokens, constant(features)});
}

Value Function::splitHeads(Value x, int64_t heads) {
  return expand(builder, x, {{0}, {1}, {2, 3}},
                {getSize(x, 0), getSize(x, 1), constant(heads),
                 constant(getFeatures(x) / heads)});
}

Value Function::joinHeads(Value x) {
  return tensor::CollapseShapeOp::create(
      builder, x.getLoc(), x, ArrayRef<ReassociationIndices>{{0}, {1}, {2, 3}});
}

Value Function::slice(Value x, unsigned dim, int64_t start, int64_t size) {
  if (getTensorType(x).getDimSize(dim) == size)
    return x;
  Sizes offsets = repeat(0, 3), sizes = getSizes(x);
  offsets[dim] = constant(start);
  sizes[dim] = constant(size);
  return tensor::ExtractSliceOp::create(builder, named("slice"), x, offsets,
                                        sizes, repeat(1, 3));
}

Value Function::blend(Value into, Value x) {
  x = slice(x, 2, 0, std::min(getFeatures(x), getFeatures(into)));
  return tensor::InsertSliceOp::create(builder, named("blended"), x, into,
                                       repeat(0, 3), getSizes(x), repeat(1, 3));
}

Value Function::getElement(Value x) {
  Value zero = arith::ConstantIndexOp::create(builder, named("first"), 0);
  return tensor::ExtractOp::create(
      builder, named("element"), x,
      SmallVector<Value>(getTensorType(x).getRank(), zero));
}

Value Function::spread(Value x, ArrayRef<OpFoldResult> sizes) {
  Value element = isa<TensorType>(x.getType()) ? getElement(x) : x;
  return tensor::SplatOp::create(builder, named("spread"), element, sizes);
}

Value Function::resize(Value x, ArrayRef<int64_t> features) {
  Sizes sizes{getSize(x, 0), getSize(x, 1)};
  for (int64_t size : features)
    sizes.push_back(constant(size));
  return spread(x, sizes);
}

Value Function::detach(Value x) {
  auto same = tensor::CastOp::create(builder, x.getLoc(), x.getType(), x);
  same->setAttr(flops::kFrozenAttr, builder.getUnitAttr());
  return same;
}
