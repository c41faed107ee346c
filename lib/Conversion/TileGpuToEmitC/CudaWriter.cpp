#include "CudaWriter.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace gdn::tilegpu {

CudaWriter::CudaWriter(tile::KernelOp kernel, StringRef symbol,
                       LayoutNames &names)
    : kernel(kernel), names(names), builder(kernel.getLoc(), kernel),
      function(emitc::FuncOp::create(builder, symbol,
                                     builder.getFunctionType({}, {}))),
      indexType(convert(builder.getIndexType())) {
  builder.createBlock(&function.getBody());
  auto addIfDynamic = [&](int64_t value) {
    return ShapedType::isDynamic(value) ? addParameter(indexType)
                                        : index(value);
  };
  for (BlockArgument argument : kernel.getArguments()) {
    auto memory = dyn_cast<MemRefType>(argument.getType());
    if (!memory) {
      values.map(argument, addParameter(convert(argument.getType())));
      continue;
    }
    Array &array = arrays[argument];
    array.address =
        addParameter(emitc::PointerType::get(convert(memory.getElementType())));
    array.sizes = llvm::map_to_vector(memory.getShape(), addIfDynamic);
    array.strides =
        llvm::map_to_vector(memory.getStridesAndOffset().first, addIfDynamic);
  }
  for (int axis = 0; axis < tile::kGridRank; ++axis)
    grid.push_back(addParameter(indexType));
  firstProgram = addParameter(indexType);
}

void CudaWriter::finish(int64_t warps) {
  emitc::ReturnOp::create(builder, Value());
  int64_t threads = kLanes * warps;
  // Without the 1, ptxas would spill to make room for another block.
  std::string bounds = llvm::formatv("__launch_bounds__({0}, 1)", threads);
  function.setSpecifiersAttr(
      builder.getStrArrayAttr({"extern \"C\"", "__global__", bounds}));
  function.setFunctionType(
      builder.getFunctionType(function.getBody().getArgumentTypes(), {}));
  function->setAttr(kThreadsAttr, builder.getI64IntegerAttr(threads));
  function->setAttr(kSharedBytesAttr, kernel->getAttr(kSharedBytesAttr));
}

Value CudaWriter::addParameter(Type type) {
  return function.getBody().addArgument(type, builder.getLoc());
}

Type CudaWriter::opaque(StringRef name) {
  return emitc::OpaqueType::get(builder.getContext(), name);
}

Type CudaWriter::convert(Type type) {
  if (auto tile = dyn_cast<TileType>(type))
    return emitc::ArrayType::get(1 << getLayout(tile).getRegisters().size(),
                                 convert(tile.getElementType()));
  // A channel stands for this thread's count of its turns.
  if (isa<ChannelType>(type))
    return emitc::ArrayType::get(1, opaque("int"));
  return type.isInteger(1) ? type : opaque(spellType(type));
}

Value CudaWriter::declare(Type type) {
  type = convert(type);
  if (!isa<emitc::ArrayType>(type))
    type = emitc::LValueType::get(type);
  return emitc::VariableOp::create(
      builder, type, emitc::OpaqueAttr::get(builder.getContext(), ""));
}

void CudaWriter::assign(Value variable, Value value) {
  if (isa<emitc::ArrayType>(variable.getType()))
    emitc::CallOpaqueOp::create(builder, TypeRange(), "copy",
                                ValueRange{variable, value});
  else
    emitc::AssignOp::create(builder, variable, value);
}

Value CudaWriter::read(Value variable, Type type) {
  if (!isa<TileType>(type))
    return emitc::LoadOp::create(builder, convert(type), variable);
  Value snapshot = declare(type);
  assign(snapshot, variable);
  return snapshot;
}

Value CudaWriter::literal(Type type, StringRef text) {
  return emitc::LiteralOp::create(builder, convert(type), text);
}

Value CudaWriter::index(int64_t value) {
  return literal(builder.getIndexType(), std::to_string(value));
}

void CudaWriter::call(Operation *op, StringRef callee, ValueRange operands) {
  SmallVector<Value> arguments(operands);
  SmallVector<Type> types;
  for (Value result : op->getResults()) {
    if (!isa<TileType, ChannelType>(result.getType())) {
      types.push_back(convert(result.getType()));
      continue;
    }
    values.map(result, declare(result.getType()));
    arguments.insert(arguments.begin(), values.lookup(result));
  }
  auto call = emitc::CallOpaqueOp::create(builder, types, callee, arguments);
  values.map(op->getResults(), call.getResults());
}

void CudaWriter::call(Operation *op, StringRef callee) {
  call(op, callee, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
         return values.lookup(operand);
       }));
}

/// Returns the constant in the sum `position`, and appends the other terms.
static int64_t splitSum(Value position, SmallVectorImpl<Value> &terms,
                        int depth = 4) {
  if (std::optional<int64_t> constant = getConstantIntValue(position))
    return *constant;
  auto sum = position.getDefiningOp<arith::AddIOp>();
  size_t before = terms.size();
  if (sum && depth > 0) {
    int64_t constant = splitSum(sum.getLhs(), terms, depth - 1);
    if ((constant += splitSum(sum.getRhs(), terms, depth - 1)) != 0)
      return constant;
  }
  terms.truncate(before);
  terms.push_back(position);
  return 0;
}

Value CudaWriter::getOffset(const Array &array, ValueRange positions,
                            bool isRow) {
  auto add = [&](Value &total, Value term) {
    total =
        total ? emitc::AddOp::create(builder, indexType, total, term) : term;
  };
  auto times = [&](Value position, Value stride) -> Value {
    return emitc::MulOp::create(builder, indexType, position, stride);
  };
  Value offset, fixed;
  for (auto [position, stride] : llvm::zip_equal(positions, array.strides)) {
    SmallVector<Value> terms;
    if (isRow && position.getDefiningOp<arith::AddIOp>()) {
      if (int64_t constant = splitSum(position, terms))
        add(fixed, times(index(constant), stride));
    } else if (!isZeroInteger(position)) {
      terms.push_back(position);
    }
    Value varying;
    for (Value term : terms)
      add(varying, values.lookup(term));
    if (varying)
      add(offset, times(varying, stride));
  }
  if (fixed)
    add(offset, fixed);
  return offset ? offset : index(0);
}

Value CudaWriter::getWindow(tile::AccessOpInterface op) {
  const Array &array = arrays[op.getMemory()];
  SmallVector<int64_t> shape(op.getTileType().getShape());
  SmallVector<Value> strides, valid;
  for (auto [axis, dim] : llvm::enumerate(op.getAlong())) {
    strides.push_back(array.strides[dim]);
    valid.push_back(op.getValid().empty() ? index(shape[axis])
                                          : values.lookup(op.getValid()[axis]));
  }
  if (shape.size() == 1) {
    shape.insert(shape.begin(), 1);
    strides.insert(strides.begin(), index(0));
    valid.insert(valid.begin(), index(1));
  }
  bool isRow = op.getAlong() == ArrayRef(std::ssize(array.strides) - 1);
  Value offset = getOffset(array, op.getOffsets(), isRow);
  SmallVector<Value> all{array.address, offset,   strides[0],
                         strides[1],    valid[0], valid[1]};
  return emitc::CallOpaqueOp::create(
             builder, opaque("auto"),
             instantiate("getWindow", shape[0], shape[1]), all)
      .getResult(0);
}

} // namespace gdn::tilegpu
