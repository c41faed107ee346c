// Verifiers, folders and custom syntax of the tile ops.

#include "gdn/Dialect/Tile/IR/LayoutInterface.h"
#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/FunctionImplementation.h"

using namespace mlir;
using namespace gdn::tile;

#define GET_OP_CLASSES
#include "gdn/Dialect/Tile/IR/TileOps.cpp.inc"

bool gdn::tile::isStorable(Type element) {
  return isa<Float32Type, BFloat16Type, Float16Type>(element) ||
         element.isSignlessInteger(32) || element.isSignlessInteger(64);
}

bool gdn::tile::hasTileShape(Type type) {
  return llvm::all_of(cast<ShapedType>(type).getShape(), [](int64_t size) {
    return size > 0 && size % kSizeMultiple == 0;
  });
}

//===----------------------------------------------------------------------===//
// Host side
//===----------------------------------------------------------------------===//

LogicalResult WorkspaceOp::verify() {
  MemRefType type = getBuffer().getType();
  if (!type.getLayout().isIdentity())
    return emitOpError("makes dense buffers only, got ") << type;
  if (type.getNumDynamicDims() != getSizes().size())
    return emitOpError("needs one operand for each dynamic size: ")
           << type << " has " << type.getNumDynamicDims() << " but got "
           << getSizes().size();
  return success();
}

uint64_t FieldOp::getEnd() {
  uint64_t bytes = getType().getElementTypeBitWidth() / 8;
  for (uint64_t size : getType().getShape().drop_front())
    bytes = llvm::SaturatingMultiply(bytes, size);
  return llvm::SaturatingAdd(getOffset(), bytes);
}

LogicalResult FieldOp::verify() {
  auto records = dyn_cast<BlockArgument>(getRecords());
  auto host = cast<func::FuncOp>((*this)->getParentOp());
  if (!records || host.getArgAttr(records.getArgNumber(), kStridedAttr) ||
      !getRecords().getType().isLastDimUnitStride() ||
      getOffset() % kMaxAlignment != 0)
    return emitOpError("needs an argument with dense rows, and an offset in "
                       "them, at multiples of ")
           << kMaxAlignment << " bytes";
  ArrayRef<int64_t> shape = getType().getShape();
  if (shape.size() < 2 || ShapedType::isDynamicShape(shape.drop_front()) ||
      getEnd() > INT64_MAX ||
      !getType().areTrailingDimsContiguous(std::ssize(shape) - 1))
    return emitOpError("must give a dense array of static size for each row, "
                       "got ")
           << getType();
  return success();
}

LogicalResult LaunchOp::verify() {
  if (getGrid().empty() || getGrid().size() > kGridRank)
    return emitOpError("needs a grid of 1 to ")
           << kGridRank << " axes, got " << getGrid().size();
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel =
      symbols.lookupNearestSymbolFrom<KernelOp>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError("launches ")
           << getKernelAttr() << ", which is not a tile.kernel";
  ArrayRef<Type> expected = kernel.getArgumentTypes();
  if (expected.size() != getArguments().size())
    return emitOpError("passes ")
           << getArguments().size() << " arguments but " << getKernelAttr()
           << " takes " << expected.size();
  for (auto [index, argument, type] : enumerate(getArguments(), expected))
    if (argument.getType() != type)
      return emitOpError("passes ")
             << argument.getType() << " as argument " << index << " but "
             << getKernelAttr() << " takes " << type;
  return success();
}

LogicalResult RequireOp::canonicalize(RequireOp op, PatternRewriter &rewriter) {
  std::optional<int64_t> lhs = getConstantIntValue(op.getLhs());
  std::optional<int64_t> rhs = getConstantIntValue(op.getRhs());
  bool below = op.getRelation() == Relation::AtMost && lhs && rhs && lhs < rhs;
  if (!below && !isEqualConstantIntOrValue(op.getLhs(), op.getRhs()))
    return rewriter.notifyMatchFailure(op, "may fail");
  rewriter.eraseOp(op);
  return success();
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

void KernelOp::build(OpBuilder &builder, OperationState &state, StringRef name,
                     TypeRange arguments) {
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = builder.getStringAttr(name);
  properties.function_type =
      TypeAttr::get(builder.getFunctionType(arguments, {}));
  state.addRegion()->emplaceBlock().addArguments(
      arguments, SmallVector<Location>(arguments.size(), state.location));
}

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &result) {
  auto makeType = [](Builder &builder, ArrayRef<Type> arguments,
                     ArrayRef<Type> results,
                     function_interface_impl::VariadicFlag, std::string &) {
    return builder.getFunctionType(arguments, results);
  };
  return function_interface_impl::parseFunctionOp(
      parser, result, /*allowVariadic=*/false,
      getFunctionTypeAttrName(result.name), makeType,
      getArgAttrsAttrName(result.name), getResAttrsAttrName(result.name));
}

void KernelOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(
      printer, *this, /*isVariadic=*/false, getFunctionTypeAttrName(),
      getArgAttrsAttrName(), getResAttrsAttrName());
}

static bool isKernelArgument(Type type) {
  auto memory = dyn_cast<MemRefType>(type);
  if (!memory)
    return type.isIndex() || type.isF32();
  return memory.isStrided() && !memory.getMemorySpace() &&
         isStorable(memory.getElementType());
}

LogicalResult KernelOp::verify() {
  if (getFunctionType().getNumResults() != 0)
    return emitOpError("cannot return a value; store it to a memref");
  for (auto [index, type] : enumerate(getArgumentTypes()))
    if (!isKernelArgument(type))
      return emitOpError("takes index, f32 and strided memrefs of f32, bf16, "
                         "f16, i32 or i64, but argument ")
             << index << " is " << type;
  return success();
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

LogicalResult gdn::tile::verifyAccess(Operation *op) {
  auto access = cast<AccessOpInterface>(op);
  MemRefType memory = access.getMemory().getType();
  RankedTensorType tile = access.getTileType();
  ArrayRef<int64_t> along = access.getAlong();
  if (memory.getElementType() != tile.getElementType())
    return op->emitOpError("does not convert: the memref holds ")
           << memory.getElementType() << " but the tile "
           << tile.getElementType();
  if (std::ssize(access.getOffsets()) != memory.getRank())
    return op->emitOpError("needs one offset for each of the memref's ")
           << memory.getRank() << " dimensions, got "
           << access.getOffsets().size();
  if (std::ssize(along) != tile.getRank() || along.front() < 0 ||
      along.back() >= memory.getRank() ||
      (along.size() == 2 && along[0] >= along[1]))
    return op->emitOpError("needs 'along' to name ")
           << tile.getRank() << " of the memref's " << memory.getRank()
           << " dimensions in increasing order, got [" << along << "]";
  if (!access.getValid().empty() && access.getValid().size() != along.size())
    return op->emitOpError("needs one valid extent for each of the tile's ")
           << along.size() << " axes, got " << access.getValid().size();
  return success();
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

LogicalResult DotOp::verify() {
  ArrayRef<int64_t> lhs = getLhs().getType().getShape();
  ArrayRef<int64_t> rhs = getRhs().getType().getShape();
  if (lhs[1] != rhs[0])
    return emitOpError("needs matching inner sizes: 'lhs' has ")
           << lhs[1] << " columns but 'rhs' has " << rhs[0] << " rows";
  if (getType().getDimSize(0) != lhs[0] || getType().getDimSize(1) != rhs[1])
    return emitOpError("gives a ")
           << lhs[0] << "x" << rhs[1] << " product but the accumulator is "
           << getType();
  return success();
}

/// `matrices` have the type of `gates`, and each `lhs` has one of `squares`.
static LogicalResult verifyDecayed(auto op, ValueRange matrices,
                                   ValueRange squares) {
  RankedTensorType type = op.getGates().getType();
  if (op.getLhs().empty() || squares.size() != op.getLhs().size())
    return op.emitOpError("needs at least one 'lhs', and one product for each");
  for (Value matrix : matrices)
    if (matrix.getType() != type)
      return op.emitOpError("needs its rows as 'gates' has them, ")
             << type << ", got " << matrix.getType();
  Type square = type.clone({type.getDimSize(0), type.getDimSize(0)});
  for (Value product : squares)
    if (product.getType() != square)
      return op.emitOpError("has products of ")
             << square << ", got " << product.getType();
  return success();
}

LogicalResult DecayedDotOp::verify() {
  return verifyDecayed(*this, getOperands(), getProducts());
}

LogicalResult DecayedDotBackwardOp::verify() {
  if (getDLhs().size() != getLhs().size())
    return emitOpError("gives one gradient for each 'lhs', and two more");
  SmallVector<Value> matrices(getResults());
  llvm::append_range(matrices, getOperands().drop_back(getDProducts().size()));
  return verifyDecayed(*this, matrices, getDProducts());
}

/// Null for a tile without a layout.
static const LayoutInterface *getLayoutInterface(RankedTensorType tile) {
  Attribute layout = tile.getEncoding();
  return layout && hasTileShape(tile)
             ? dyn_cast<LayoutInterface>(&layout.getDialect())
             : nullptr;
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  auto input = dyn_cast<RankedTensorType>(adaptor.getInput().getType());
  if (!input || adaptor.getAxis() >= input.getRank())
    return emitOptionalError(loc, "'tile.reduce' op has no axis ",
                             adaptor.getAxisAttr().getInt(), " in ",
                             adaptor.getInput().getType());
  if (input.getRank() == 1) {
    types.push_back(input.getElementType());
    return success();
  }
  RankedTensorType::Builder result(input);
  if (const LayoutInterface *layouts = getLayoutInterface(input))
    result.setEncoding(layouts->reduce(input, adaptor.getAxis()));
  types.push_back(RankedTensorType(result.dropDim(adaptor.getAxis())));
  return success();
}

LogicalResult TriInverseOp::verify() {
  if (getType().getDimSize(0) != getType().getDimSize(1))
    return emitOpError("needs a square matrix, got ") << getType();
  return success();
}

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  if (!isa_and_present<FloatAttr, IntegerAttr>(adaptor.getInput()))
    return {};
  return SplatElementsAttr::get(getType(), adaptor.getInput());
}

LogicalResult BroadcastOp::verify() {
  int64_t kept = getType().getDimSize(1 - getAxis());
  if (getInput().getType().getDimSize(0) != kept)
    return emitOpError("along axis ")
           << getAxis() << " needs a vector of " << kept << ", got "
           << getInput().getType();
  return success();
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location> loc,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  auto input = dyn_cast<RankedTensorType>(adaptor.getInput().getType());
  if (!input || input.getRank() != 2)
    return emitOptionalError(loc, "'tile.transpose' op needs a matrix, got ",
                             adaptor.getInput().getType());
  const LayoutInterface *layouts = getLayoutInterface(input);
  types.push_back(RankedTensorType::get(
      {input.getDimSize(1), input.getDimSize(0)}, input.getElementType(),
      layouts ? layouts->transpose(input) : nullptr));
  return success();
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getInput().getDefiningOp<TransposeOp>())
    return inner.getInput();
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(adaptor.getInput()))
    return splat.resizeSplat(getType());
  return {};
}

LogicalResult SliceOp::verify() {
  ArrayRef<int64_t> from = getInput().getType().getShape();
  if (from.drop_front() != getType().getShape().drop_front())
    return emitOpError("takes whole rows, but these have ")
           << from.back() << " columns and the result is " << getType();
  return success();
}
