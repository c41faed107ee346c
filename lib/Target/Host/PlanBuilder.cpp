// Runs the host function on expressions in place of numbers.

#include "gdn/Target/Host/PlanBuilder.h"

#include "View.h"
#include "gdn/Dialect/Tile/IR/IdleSpans.h"
#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Dialect/Tile/IR/Views.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::plan;

static_assert(kDynamicStride == ShapedType::kDynamic);
static_assert(kBufferAlignment % tile::kMaxAlignment == 0);

/// Temporaries start on different cache lines, if the workspace starts on one.
static constexpr int64_t kTemporaryAlignment = 128;

static std::optional<DType> getDType(Type type) {
  if (type.isF32())
    return DType::F32;
  if (type.isBF16())
    return DType::BF16;
  if (type.isF16())
    return DType::F16;
  if (type.isSignlessInteger(32))
    return DType::I32;
  if (type.isSignlessInteger(64))
    return DType::I64;
  if (type.isUnsignedInteger(8))
    return DType::U8;
  return std::nullopt;
}

static bool isSupportedMemRef(Type type) {
  auto memory = dyn_cast<MemRefType>(type);
  return memory && memory.isStrided() && !memory.getMemorySpace() &&
         getDType(memory.getElementType());
}

static TensorSpec makeSpec(std::string name, MemRefType type) {
  TensorSpec spec{std::move(name), *getDType(type.getElementType())};
  for (int64_t size : type.getShape())
    spec.shape.push_back(ShapedType::isDynamic(size) ? kDynamicSize : size);
  return spec;
}

static std::optional<Opcode> getOpcode(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Opcode>>(op)
      .Case([](arith::AddIOp) { return Opcode::Add; })
      .Case([](arith::SubIOp) { return Opcode::Sub; })
      .Case([](arith::MulIOp) { return Opcode::Mul; })
      .Case([](arith::DivSIOp) { return Opcode::DivS; })
      .Case([](arith::DivUIOp) { return Opcode::DivU; })
      .Case([](arith::CeilDivSIOp) { return Opcode::CeilDivS; })
      .Case([](arith::CeilDivUIOp) { return Opcode::CeilDivU; })
      .Case([](arith::RemSIOp) { return Opcode::RemS; })
      .Case([](arith::MinSIOp) { return Opcode::Min; })
      .Case([](arith::MaxSIOp) { return Opcode::Max; })
      .Default(std::nullopt);
}

static std::optional<Rule> getRule(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Rule>>(op)
      .Case([](tile::RequireBoundariesOp) { return Rule::Boundaries; })
      .Case([](tile::RequireSlotsOp) { return Rule::Slots; })
      .Case([](tile::RequireNonnegativeOp) { return Rule::Nonnegative; })
      .Case([](tile::RequireSpansOp) { return Rule::Spans; })
      .Default(std::nullopt);
}

/// The buffer of which `value` is the whole, in the same order.
static Value skipReshapes(Value value) {
  while (isa_and_present<memref::ExpandShapeOp, memref::CollapseShapeOp,
                         memref::CastOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

namespace {
class PlanBuilder {
public:
  PlanBuilder(func::FuncOp function, bool forGpu)
      : function(function), forGpu(forGpu), exprs(plan) {}

  FailureOr<LaunchPlan> build();

private:
  LogicalResult addInput(BlockArgument argument);
  LogicalResult findResults(func::ReturnOp op);

  LogicalResult visit(Operation *op);
  LogicalResult add(arith::ConstantOp op);
  LogicalResult add(memref::DimOp op);
  LogicalResult add(tile::WorkspaceOp op);
  LogicalResult add(tile::RequireOp op);
  LogicalResult addContents(Operation *op, Rule rule);
  LogicalResult add(tile::RequirePositionsOp op);
  /// Without a limit. `memory` is an operand of `op`.
  FailureOr<Contents> getContents(Operation *op, Value memory, Rule rule);
  LogicalResult add(tile::LaunchOp op);
  LogicalResult add(func::ReturnOp op);

  View makeView(memref::SubViewOp op) {
    return views.at(op.getSource())
        .slice(exprs, getValues(op.getMixedOffsets()),
               getValues(op.getMixedSizes()), getValues(op.getMixedStrides()),
               tile::getDroppedDims(op));
  }
  View makeView(memref::ExpandShapeOp op) {
    return views.at(op.getSrc())
        .expand(exprs, op.getReassociationIndices(),
                getValues(op.getMixedOutputShape()));
  }
  View makeView(memref::CollapseShapeOp op) {
    return views.at(op.getSrc()).collapse(exprs, op.getReassociationIndices());
  }
  View makeView(memref::TransposeOp op) {
    return views.at(op.getIn()).transpose(op.getPermutation());
  }
  View makeView(memref::CastOp op) { return views.at(op.getSource()); }
  View makeView(tile::FieldOp op) {
    return views.at(op.getRecords())
        .field(exprs, op.getType(), int64_t(op.getOffset()),
               int64_t(op.getEnd()));
  }

  Values getValues(ArrayRef<OpFoldResult> list);
  ValueId toBytes(ValueId elements, MemRefType type) {
    return exprs.mul(elements,
                     exprs.constant(type.getElementTypeBitWidth() / 8));
  }
  void pack(Value argument, std::vector<Slot> &slots);

  func::FuncOp function;
  bool forGpu;
  LaunchPlan plan;
  Expressions exprs;
  /// Indices, and the bits of f32 scalars.
  DenseMap<Value, ValueId> scalars;
  DenseMap<Value, View> views;
  /// The workspaces that the function returns, and as which result.
  DenseMap<Value, uint32_t> returned;
};
} // namespace

Values PlanBuilder::getValues(ArrayRef<OpFoldResult> list) {
  return llvm::map_to_vector<4>(list, [&](OpFoldResult item) {
    if (auto value = dyn_cast<Value>(item))
      return scalars.at(value);
    return exprs.constant(cast<IntegerAttr>(cast<Attribute>(item)).getInt());
  });
}

LogicalResult PlanBuilder::addInput(BlockArgument argument) {
  uint32_t index = argument.getArgNumber();
  std::string name = tile::getArgumentName(function, index);
  if (argument.getType().isF32()) {
    plan.inputs.push_back({{.name = name, .isScalar = true}});
    scalars[argument] = exprs.read(Opcode::Scalar, index);
    return success();
  }
  if (!isSupportedMemRef(argument.getType()))
    return emitError(argument.getLoc())
           << "a program takes f32 scalars and strided memrefs of f32, bf16, "
              "f16, i32 or i64, but '"
           << name << "' is " << argument.getType();

  auto type = cast<MemRefType>(argument.getType());
  SmallVector<int64_t> strides = type.getStridesAndOffset().first;
  bool isStrided = function.getArgAttr(index, tile::kStridedAttr) != nullptr;
  plan.inputs.push_back({makeSpec(name, type),
                         {strides.begin(), strides.end()},
                         isStrided ? 0 : tile::getNaturalAlignment(type)});
  plan.inputs.back().spec.isInPlace =
      function.getArgAttr(index, tile::kInPlaceAttr) != nullptr;

  View &view = views[argument] = {Base::Input, index, "'" + name + "'",
                                  exprs.constant(0)};
  for (int64_t dim = 0; dim < type.getRank(); ++dim) {
    auto staticOrRead = [&](int64_t value, Opcode opcode) {
      return ShapedType::isDynamic(value) ? exprs.read(opcode, index, dim)
                                          : exprs.constant(value);
    };
    view.sizes.push_back(staticOrRead(type.getDimSize(dim), Opcode::Size));
    view.strides.push_back(staticOrRead(strides[dim], Opcode::Stride));
  }
  return success();
}

LogicalResult PlanBuilder::findResults(func::ReturnOp op) {
  for (auto [index, value] : llvm::enumerate(op.getOperands())) {
    std::string name = tile::getResultName(function, index);
    Value buffer = skipReshapes(value);
    if (!buffer.getDefiningOp<tile::WorkspaceOp>())
      return op.emitError("a result is the whole of an op's result or of a "
                          "tile.workspace, as it is or reshaped, but '")
             << name << "' is not";
    auto [entry, isNew] = returned.try_emplace(buffer, index);
    if (!isNew)
      return op.emitError("results cannot overlap, but '")
             << tile::getResultName(function, entry->second) << "' and '"
             << name << "' are the same buffer";
  }
  return success();
}

LogicalResult PlanBuilder::add(arith::ConstantOp op) {
  if (auto number = dyn_cast<FloatAttr>(op.getValue()))
    scalars[op] = exprs.constant(static_cast<int64_t>(
        number.getValue().bitcastToAPInt().getZExtValue()));
  else
    scalars[op] = exprs.constant(cast<IntegerAttr>(op.getValue()).getInt());
  return success();
}

LogicalResult PlanBuilder::add(memref::DimOp op) {
  const Values &sizes = views.at(op.getSource()).sizes;
  int64_t dim = exprs.getConstant(scalars.at(op.getIndex())).value_or(-1);
  if (dim < 0 || dim >= std::ssize(sizes))
    return op.emitOpError("in the host function needs a constant index below ")
           << sizes.size();
  scalars[op] = sizes[dim];
  return success();
}

LogicalResult PlanBuilder::add(tile::WorkspaceOp op) {
  MemRefType type = op.getBuffer().getType();
  auto result = returned.find(op.getBuffer());
  View view;
  if (result == returned.end())
    view = {Base::Temporary, static_cast<uint32_t>(plan.temporaries.size()),
            "a temporary buffer"};
  else
    view = {Base::Result, result->second,
            "'" + tile::getResultName(function, result->second) + "'"};

  view.sizes = getValues(
      getMixedValues(type.getShape(), op.getSizes(), op.getContext()));
  for (auto [dim, size] : enumerate(view.sizes))
    exprs.requireNotNegative(
        size, llvm::formatv("dimension {0} of {1} would have a negative size",
                            dim, view.label));
  view.makeDense(exprs);
  // Computed for a result too, so that a size that overflows is refused.
  ValueId bytes = toBytes(exprs.product(view.sizes), type);
  if (view.base == Base::Temporary) {
    ValueId unit = exprs.constant(kTemporaryAlignment);
    ValueId offset = exprs.mul(
        exprs.compute(Opcode::CeilDivS, plan.workspaceBytes, unit), unit);
    plan.temporaries.push_back({offset, bytes});
    plan.workspaceBytes = exprs.add(offset, bytes);
  }
  views[op.getBuffer()] = std::move(view);
  return success();
}

LogicalResult PlanBuilder::add(tile::RequireOp op) {
  ValueId lhs = scalars.at(op.getLhs()), rhs = scalars.at(op.getRhs());
  if (op.getRelation() == tile::Relation::Equal)
    exprs.require(lhs, Relation::Equal, rhs, op.getMessage());
  else if (exprs.getConstant(lhs) && !exprs.getConstant(rhs))
    exprs.require(rhs, Relation::AtLeast, lhs, op.getMessage());
  else
    exprs.require(lhs, Relation::AtMost, rhs, op.getMessage());
  return success();
}

FailureOr<Contents> PlanBuilder::getContents(Operation *op, Value memory,
                                             Rule rule) {
  const View &view = views.at(memory);
  if (view.base != Base::Input)
    return op->emitOpError("is checked before any launch, so it needs a view "
                           "of an input");
  Contents check{rule, view.index, view.offset, view.sizes[0], view.strides[0]};
  if (rule == Rule::Spans)
    check.columnStride = view.strides[1];
  return check;
}

/// These ops take a memref, and then a limit if their rule has one.
LogicalResult PlanBuilder::addContents(Operation *op, Rule rule) {
  FailureOr<Contents> check = getContents(op, op->getOperand(0), rule);
  if (failed(check))
    return failure();
  if (op->getNumOperands() > 1)
    check->limit = scalars.at(op->getOperand(1));
  if (!llvm::is_contained(plan.contents, *check))
    plan.contents.push_back(*check);
  return success();
}

LogicalResult PlanBuilder::add(tile::RequirePositionsOp op) {
  auto records = dyn_cast<BlockArgument>(op.getRecords());
  if (!records || !op.getRecords().getType().isLastDimUnitStride())
    return op.emitOpError("needs an argument with dense rows as its records");
  auto positions = getContents(op, op.getPositions(), Rule::Nonnegative);
  auto slots = getContents(op, op.getSlots(), Rule::Slots);
  if (failed(positions) || failed(slots))
    return failure();
  plan.reaches.push_back(
      {*positions, *slots, records.getArgNumber(), int32_t(op.getStamp())});
  return success();
}

void PlanBuilder::pack(Value argument, std::vector<Slot> &slots) {
  auto type = dyn_cast<MemRefType>(argument.getType());
  if (!type)
    return slots.push_back({.value = scalars.at(argument)});
  const View &view = views.at(argument);
  slots.push_back({view.base, view.index, toBytes(view.offset, type)});
  auto packDynamic = [&](ArrayRef<int64_t> fixed, const Values &values) {
    for (auto [number, value] : zip_equal(fixed, values))
      if (ShapedType::isDynamic(number))
        slots.push_back({.value = value});
  };
  packDynamic(type.getShape(), view.sizes);
  packDynamic(type.getStridesAndOffset().first, view.strides);
}

LogicalResult PlanBuilder::add(tile::LaunchOp op) {
  auto kernels = function->getBlock()->getOps<tile::KernelOp>();
  auto found = find_if(kernels, [&](tile::KernelOp kernel) {
    return kernel.getName() == op.getKernel();
  });
  tile::KernelOp kernel = *found;
  Launch launch{static_cast<uint32_t>(std::distance(kernels.begin(), found))};

  for (auto [argument, parameter] :
       zip_equal(op.getArguments(), kernel.getArguments())) {
    auto view = views.find(argument);
    if (view != views.end() && view->second.base == Base::Input &&
        !plan.inputs[view->second.index].spec.isInPlace &&
        tile::isWritten(parameter)) {
      InFlightDiagnostic diag = op.emitError("inputs are read-only, but ")
                                << op.getKernelAttr() << " writes to "
                                << view->second.label;
      diag.attachNote() << "mark an argument that may change as '"
                        << tile::kInPlaceAttr << "'";
      return diag;
    }
    pack(argument, launch.slots);
  }

  Values grid = getValues(getAsOpFoldResult(op.getGrid()));
  grid.resize(tile::kGridRank, exprs.constant(1));
  if (BlockArgument blocks = tile::findArgument(kernel, tile::kBlocksAttr);
      blocks && forGpu)
    grid.back() = exprs.min(
        grid.back(), scalars.at(op.getArguments()[blocks.getArgNumber()]));
  for (auto [axis, extent] : enumerate(grid)) {
    exprs.requireNotNegative(
        extent, llvm::formatv("axis {0} of the grid of @{1} would be negative",
                              axis, op.getKernel()));
    launch.slots.push_back({.value = extent});
  }
  launch.programs = exprs.product(grid);
  plan.launches.push_back(std::move(launch));
  return success();
}

LogicalResult PlanBuilder::add(func::ReturnOp op) {
  for (auto [index, value] : llvm::enumerate(op.getOperands())) {
    const Values &sizes = views.at(value).sizes;
    plan.results.push_back({makeSpec(tile::getResultName(function, index),
                                     cast<MemRefType>(value.getType())),
                            {sizes.begin(), sizes.end()}});
  }
  return success();
}

LogicalResult PlanBuilder::visit(Operation *op) {
  for (Type type : op->getResultTypes())
    if (!type.isIndex() && !type.isF32() && !isSupportedMemRef(type))
      return op->emitOpError("gives ")
             << type
             << ", but the host function has only index, f32 and strided "
                "memrefs";

  if (std::optional<Opcode> opcode = getOpcode(op)) {
    ValueId value = exprs.compute(*opcode, scalars.at(op->getOperand(0)),
                                  scalars.at(op->getOperand(1)));
    scalars[op->getResult(0)] = value;
    return success();
  }
  if (std::optional<Rule> rule = getRule(op))
    return addContents(op, *rule);
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<arith::ConstantOp, memref::DimOp, tile::WorkspaceOp,
            tile::RequireOp, tile::RequirePositionsOp, tile::LaunchOp,
            func::ReturnOp>([&](auto known) { return add(known); })
      .Case<memref::SubViewOp, memref::ExpandShapeOp, memref::CollapseShapeOp,
            memref::TransposeOp, memref::CastOp, tile::FieldOp>(
          [&](auto known) {
            View view = makeView(known);
            view.conform(exprs, cast<MemRefType>(known.getType()));
            views[known.getResult()] = std::move(view);
            return success();
          })
      .Default([](Operation *op) -> LogicalResult {
        InFlightDiagnostic diag =
            op->emitOpError("cannot run in the host function");
        diag.attachNote() << "the host does index arithmetic, memref views, "
                             "requirements, workspaces and launches; all else "
                             "belongs in a tile.kernel";
        return diag;
      });
}

FailureOr<LaunchPlan> PlanBuilder::build() {
  plan.name = function.getName();
  plan.workspaceBytes = exprs.constant(0);
  Block &body = function.getBody().front();
  if (!function.getBody().hasOneBlock() || !isa<func::ReturnOp>(body.back()))
    return function.emitError(
        "the host function must be one block that ends in a return");
  for (BlockArgument argument : body.getArguments())
    if (failed(addInput(argument)))
      return failure();
  if (failed(findResults(cast<func::ReturnOp>(body.back()))))
    return failure();
  for (Operation &op : body)
    if (failed(visit(&op)))
      return failure();
  return std::move(plan);
}

FailureOr<func::FuncOp> gdn::getHostFunction(ModuleOp module) {
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  if (functions.size() != 1)
    return emitError(functions.empty() ? module.getLoc()
                                       : functions[1].getLoc())
           << "a program holds exactly one func.func, but this one has "
           << functions.size();
  func::FuncOp function = functions.front();
  if (function.isExternal())
    return function.emitError("the program's function has no body");

  SmallVector<std::string> names;
  for (unsigned index = 0; index < function.getNumArguments(); ++index)
    names.push_back(tile::getArgumentName(function, index));
  for (unsigned index = 0; index < function.getNumResults(); ++index)
    names.push_back(tile::getResultName(function, index));
  llvm::StringSet<> seen;
  for (const std::string &name : names)
    if (!seen.insert(name).second)
      return function.emitError("arguments and results need different names, "
                                "but two are called '")
             << name << "'";
  return function;
}

FailureOr<LaunchPlan> gdn::buildLaunchPlan(ModuleOp module, bool forGpu) {
  FailureOr<func::FuncOp> function = getHostFunction(module);
  if (failed(function))
    return failure();
  return PlanBuilder(*function, forGpu).build();
}
