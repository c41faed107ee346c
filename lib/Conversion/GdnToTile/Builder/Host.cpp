#include "Builder/Host.h"

#include "gdn/Dialect/Gdn/IR/SlotLayout.h"
#include "gdn/Dialect/Tile/IR/IdleSpans.h"
#include "gdn/Dialect/Tile/IR/Roles.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace gdn::build {

/// Outer strides are dynamic, so that one program reads any view in place.
static Type convertArgumentType(func::FuncOp source, unsigned position) {
  Type type = source.getArgumentTypes()[position];
  auto tensor = dyn_cast<ShapedType>(type);
  if (!tensor)
    return type;
  SmallVector<int64_t> strides(tensor.getRank(), ShapedType::kDynamic);
  if (!strides.empty() && !source.getArgAttr(position, tile::kStridedAttr))
    strides.back() = 1;
  // So that callers can see the size of a slot.
  SmallVector<int64_t> shape(tensor.getShape());
  Value argument = source.getArgument(position);
  for (auto op : source.getOps<ExtendDeltaRuleOp>())
    if (op.getPool() == argument && op.getScheduleAttr() &&
        ShapedType::isDynamic(shape.back()))
      shape.back() = SlotLayout(op).bytes;
  return MemRefType::get(shape, tensor.getElementType(),
                         StridedLayoutAttr::get(type.getContext(), 0, strides));
}

Host::Host(func::FuncOp source) : builder(source.getLoc(), source) {
  function = builder.cloneWithoutRegions(source);
  Block &body = function.getBody().emplaceBlock();
  for (BlockArgument argument : source.getArguments())
    mapping.map(argument, body.addArgument(convertArgumentType(
                                               source, argument.getArgNumber()),
                                           argument.getLoc()));
  for (auto [position, type] : enumerate(source.getArgumentTypes()))
    if (isa<MemRefType>(type))
      function.setArgAttr(position, tile::kInPlaceAttr, builder.getUnitAttr());
  builder.setInsertionPointToStart(&body);
}

Tile Host::get(Value source) {
  return source ? Tile(builder, mapping.lookup(source)) : Tile();
}

Index Host::getSize(Value tensor, unsigned dim) {
  Value memory = mapping.lookup(tensor);
  auto type = cast<MemRefType>(memory.getType());
  auto workspace = memory.getDefiningOp<tile::WorkspaceOp>();
  if (workspace && type.isDynamicDim(dim))
    return {builder, workspace.getSizes()[type.getDynamicDimIndex(dim)]};
  // Equal sizes should be one value, which shows that they need no check.
  if (auto expand = memory.getDefiningOp<memref::ExpandShapeOp>();
      expand && type.isDynamicDim(dim))
    return {builder, expand.getOutputShape()[type.getDynamicDimIndex(dim)]};
  Value &size = knownSizes[{memory, dim}];
  if (!size)
    size = builder.createOrFold<memref::DimOp>(memory, dim);
  return {builder, size};
}

std::string Host::getName(Value tensor) {
  // Views, and the ops' results, take their sizes from the first operand.
  while (Operation *op = tensor.getDefiningOp())
    tensor = op->getOperand(0);
  unsigned position = cast<BlockArgument>(tensor).getArgNumber();
  return "'" + tile::getArgumentName(function, position) + "'";
}

Memory Host::allocate(ArrayRef<Operand> sizes, Type element) {
  SmallVector<int64_t> shape;
  SmallVector<Value> dynamicSizes;
  for (const Operand &size : sizes) {
    const auto *known = std::get_if<int64_t>(&size);
    shape.push_back(known ? *known : ShapedType::kDynamic);
    if (!known)
      dynamicSizes.push_back(index(builder, size).getValue());
  }
  if (gate && !dynamicSizes.empty())
    dynamicSizes[0] = (Index(builder, dynamicSizes[0]) * gate).getValue();
  return {builder, tile::WorkspaceOp::create(
                       builder, MemRefType::get(shape, element), dynamicSizes)};
}

Memory Host::allocateResult(Value tensor, ArrayRef<Index> leading) {
  if (!tensor)
    return {};
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<Operand> sizes(type.getShape());
  for (auto [dim, size] : enumerate(leading)) {
    if (type.isDynamicDim(dim))
      sizes[dim] = size;
    else
      require(tile::Relation::Equal, size, sizes[dim],
              "the inputs do not fit the static size of dimension " +
                  Twine(dim) + " in a result of " +
                  tensor.getDefiningOp()->getName().getStringRef());
  }
  Memory buffer = allocate(sizes, type.getElementType());
  mapping.map(tensor, buffer.getValue());
  return buffer;
}

void Host::require(tile::Relation relation, const Operand &lhs,
                   const Operand &rhs, const Twine &message) {
  tile::RequireOp::create(builder, relation, index(builder, lhs).getValue(),
                          index(builder, rhs).getValue(), message.str());
}

tile::LaunchOp Host::launch(const KernelOptions &options,
                            ArrayRef<Operand> grid, function_ref<void()> body,
                            const IdleSpans &idle) {
  SmallVector<Value> extents, arguments;
  for (const Operand &extent : grid)
    extents.push_back(index(builder, extent).getValue());
  if (gate)
    extents[0] = (Index(builder, extents[0]) * gate).getValue();

  OpBuilder detached(builder.getContext());
  auto kernel = tile::KernelOp::create(detached, builder.getLoc(), options.name,
                                       TypeRange());
  kernel.setWarps(options.warps);
  kernel.setStages(options.stages);
  kernel.setNondet(options.mode == Mode::Nondet);
  if (kernel.getNondet())
    kernel->setAttr(tile::kFuseAttr, builder.getUnitAttr());
  kernel.setMirror(options.mirror);
  // Inside the function for now, where the host's values are in scope.
  builder.insert(kernel);
  Region &region = kernel.getBodyRegion();
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&region.front());
    body();
  }

  SetVector<Value> captured;
  getUsedValuesDefinedAbove(region, captured);
  if (idle.fields)
    captured.insert_range(
        std::array{idle.fields.getValue(), idle.blocks.getValue()});
  detached.setInsertionPointToStart(&region.front());
  for (Value value : captured) {
    Value inside;
    if (matchPattern(value, m_Constant()) && value != idle.blocks.getValue()) {
      inside = detached.clone(*value.getDefiningOp())->getResult(0);
    } else {
      inside = region.addArgument(value.getType(), value.getLoc());
      arguments.push_back(value);
    }
    replaceAllUsesInRegionWith(value, inside, region);
  }
  kernel.setFunctionType(
      builder.getFunctionType(region.getArgumentTypes(), {}));
  for (auto [position, argument] : enumerate(arguments)) {
    if (ownLengths.contains(argument))
      kernel.setArgAttr(position, tile::kOwnLengthAttr, builder.getUnitAttr());
    if (argument == idle.fields.getValue())
      kernel.setArgAttr(position, tile::kIdleAttr,
                        builder.getI64IntegerAttr(idle.size));
    if (argument == idle.blocks.getValue())
      kernel.setArgAttr(position, tile::kBlocksAttr, builder.getUnitAttr());
  }

  // Two ops of one kind give kernels of one name.
  Operation *module = function->getParentOp();
  for (int suffix = 1; SymbolTable::lookupSymbolIn(module, kernel.getSymName());
       ++suffix)
    kernel.setSymName((options.name + "_" + Twine(suffix)).str());
  kernel->moveBefore(function);
  return tile::LaunchOp::create(builder, kernel.getSymName(), extents,
                                arguments);
}

Index Host::makeArgument(int64_t value) {
  // Nothing folds the host function.
  Value constant = index(builder, value).getValue();
  return {builder, arith::MaxSIOp::create(builder, constant, constant)};
}

void Host::relaunch(tile::LaunchOp earlier, ArrayRef<Operand> grid,
                    Index argument, int64_t value) {
  SmallVector<Value> extents, arguments(earlier.getArguments());
  for (const Operand &extent : grid)
    extents.push_back(index(builder, extent).getValue());
  llvm::replace(arguments, argument.getValue(),
                index(builder, value).getValue());
  tile::LaunchOp::create(builder, earlier.getKernel(), extents, arguments);
}

void Host::onlyIf(Index flag, function_ref<void()> build) {
  Index outer = std::exchange(gate, gate ? gate * flag : flag);
  build();
  gate = outer;
}

Index Host::getProgramId(int axis) {
  return {builder, tile::ProgramIdOp::create(builder, axis)};
}

} // namespace gdn::build
