#include "KernelEmitter.h"

#include "mlir/Dialect/EmitC/IR/EmitC.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace gdn::tilegpu {
namespace {

/// The name of a primitive with its template arguments.
template <typename... Args>
std::string instantiate(StringRef name, const Args &...arguments) {
  std::array<std::string, sizeof...(Args)> texts{formatv("{0}", arguments)...};
  return formatv("{0}<{1}>", name, llvm::join(texts, ", "));
}

class KernelEmitter {
public:
  KernelEmitter(tile::KernelOp kernel, LayoutNames &names)
      : kernel(kernel), names(names), builder(kernel.getLoc(), kernel),
        indexType(convert(builder.getIndexType())) {}

  void emit(StringRef symbol) {
    int64_t threads = kLanes * kernel.getWarps();
    auto function =
        emitc::FuncOp::create(builder, symbol, builder.getFunctionType({}, {}));
    // Without the 1, ptxas would spill to make room for another block.
    std::string bounds = formatv("__launch_bounds__({0}, 1)", threads);
    function.setSpecifiersAttr(
        builder.getStrArrayAttr({"extern \"C\"", "__global__", bounds}));
    function->setAttr(kThreadsAttr, builder.getI64IntegerAttr(threads));
    function->setAttr(kSharedBytesAttr, kernel->getAttr(kSharedBytesAttr));

    Block *body = builder.createBlock(&function.getBody());
    addParameters(*body);
    function.setFunctionType(
        builder.getFunctionType(body->getArgumentTypes(), {}));
    emit(kernel.getBodyRegion().front());
    emitc::ReturnOp::create(builder, Value());
  }

private:
  struct Array {
    Value address;
    SmallVector<Value> sizes, strides;
  };

  /// The slots that tile.kernel describes, and the number of the first program.
  void addParameters(Block &body) {
    auto add = [&](Type type) -> Value {
      return body.addArgument(type, builder.getLoc());
    };
    auto addIfDynamic = [&](int64_t value) {
      return ShapedType::isDynamic(value) ? add(indexType) : index(value);
    };
    for (BlockArgument argument : kernel.getArguments()) {
      auto memory = dyn_cast<MemRefType>(argument.getType());
      if (!memory) {
        values.map(argument, add(convert(argument.getType())));
        continue;
      }
      Array &array = arrays[argument];
      array.address =
          add(emitc::PointerType::get(convert(memory.getElementType())));
      array.sizes = llvm::map_to_vector(memory.getShape(), addIfDynamic);
      array.strides =
          llvm::map_to_vector(memory.getStridesAndOffset().first, addIfDynamic);
    }
    for (int axis = 0; axis < tile::kGridRank; ++axis)
      grid.push_back(add(indexType));
    firstProgram = add(indexType);
  }

  //===--------------------------------------------------------------------===//
  // Pieces of C++
  //===--------------------------------------------------------------------===//

  Type opaque(StringRef name) {
    return emitc::OpaqueType::get(builder.getContext(), name);
  }
  Type convert(Type type) {
    if (auto tile = dyn_cast<TileType>(type))
      return emitc::ArrayType::get(1 << getLayout(tile).getRegisters().size(),
                                   convert(tile.getElementType()));
    return type.isInteger(1) ? type : opaque(spellType(type));
  }

  /// A variable for a value of `type`.
  Value declare(Type type) {
    type = convert(type);
    if (!isa<emitc::ArrayType>(type))
      type = emitc::LValueType::get(type);
    return emitc::VariableOp::create(
        builder, type, emitc::OpaqueAttr::get(builder.getContext(), ""));
  }
  void assign(Value variable, Value value) {
    if (isa<emitc::ArrayType>(variable.getType()))
      emitc::CallOpaqueOp::create(builder, TypeRange(), "copy",
                                  ValueRange{variable, value});
    else
      emitc::AssignOp::create(builder, variable, value);
  }
  /// The value that `variable` has now, of `type`.
  Value read(Value variable, Type type) {
    if (!isa<TileType>(type))
      return emitc::LoadOp::create(builder, convert(type), variable);
    Value snapshot = declare(type);
    assign(snapshot, variable);
    return snapshot;
  }

  Value literal(Type type, StringRef text) {
    return emitc::LiteralOp::create(builder, convert(type), text);
  }
  Value index(int64_t value) {
    return literal(builder.getIndexType(), std::to_string(value));
  }

  /// Stands for `op`, which has at most one result. A tile is declared first,
  /// and passed for the primitive to fill.
  void call(Operation *op, StringRef callee, ValueRange operands) {
    SmallVector<Value> arguments(operands);
    SmallVector<Type> types;
    for (Value result : op->getResults()) {
      if (!isa<TileType>(result.getType())) {
        types.push_back(convert(result.getType()));
        continue;
      }
      values.map(result, declare(result.getType()));
      arguments.insert(arguments.begin(), values.lookup(result));
    }
    auto call = emitc::CallOpaqueOp::create(builder, types, callee, arguments);
    values.map(op->getResults(), call.getResults());
  }

  /// Passes on the op's own operands.
  void call(Operation *op, StringRef callee) {
    call(op, callee, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
           return values.lookup(operand);
         }));
  }

  Value getOffset(const Array &array, ValueRange positions) {
    Value offset;
    for (auto [position, stride] : llvm::zip_equal(positions, array.strides)) {
      if (isZeroInteger(position))
        continue;
      Value term = emitc::MulOp::create(builder, indexType,
                                        values.lookup(position), stride);
      offset = offset ? emitc::AddOp::create(builder, indexType, offset, term)
                      : term;
    }
    return offset ? offset : index(0);
  }

  Value getWindow(tile::AccessOpInterface op) {
    const Array &array = arrays[op.getMemory()];
    SmallVector<int64_t> shape(op.getTileType().getShape());
    SmallVector<Value> strides, valid;
    for (auto [axis, dim] : llvm::enumerate(op.getAlong())) {
      strides.push_back(array.strides[dim]);
      valid.push_back(op.getValid().empty()
                          ? index(shape[axis])
                          : values.lookup(op.getValid()[axis]));
    }
    if (shape.size() == 1) {
      shape.insert(shape.begin(), 1);
      strides.insert(strides.begin(), index(0));
      valid.insert(valid.begin(), index(1));
    }
    SmallVector<Value> all{array.address, getOffset(array, op.getOffsets()),
                           strides[0],    strides[1],
                           valid[0],      valid[1]};
    return emitc::CallOpaqueOp::create(
               builder, opaque("auto"),
               instantiate("getWindow", shape[0], shape[1]), all)
        .getResult(0);
  }

  //===--------------------------------------------------------------------===//
  // Ops
  //===--------------------------------------------------------------------===//

  void emit(Block &block) {
    for (Operation &op : block.without_terminator()) {
      builder.setLoc(op.getLoc());
      TypeSwitch<Operation *>(&op)
          .Case<arith::ConstantOp, memref::DimOp, memref::LoadOp, scf::ForOp,
                scf::IfOp, tile::AtomicAddOp, tile::BroadcastOp, tile::CumsumOp,
                tile::IotaOp, tile::LoadOp, tile::ProgramIdOp, tile::ReduceOp,
                tile::SplatOp, tile::StoreOp, tile::TransposeOp, AllocOp,
                BarrierOp, CommitOp, CopyAsyncOp, InvertDiagonalOp,
                MergeInverseOp, MmaOp, ReadOp, SlotOp, WaitOp, WriteOp>(
              [&](auto op) { emit(op); })
          .Default([&](Operation *op) { call(op, getElementwiseName(op)); });
    }
  }

  /// "arith.addf" is arith::addf.
  static std::string getElementwiseName(Operation *op) {
    auto [dialect, mnemonic] = op->getName().getStringRef().split('.');
    std::string name = formatv("{0}::{1}", dialect, mnemonic);
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      name += "_" + stringifyEnum(compare.getPredicate()).str();
    if (auto compare = dyn_cast<arith::CmpFOp>(op))
      name += "_" + stringifyEnum(compare.getPredicate()).str();
    if (auto divide = dyn_cast<arith::DivFOp>(op))
      if (bitEnumContainsAll(divide.getFastmath(), arith::FastMathFlags::afn))
        name += "_afn";
    Type result = op->getResultTypes().front();
    return isa<TileType>(result) ? name : instantiate(name, spellType(result));
  }

  void emit(arith::ConstantOp op) {
    auto tile = dyn_cast<SplatElementsAttr>(op.getValue());
    TypedAttr scalar = tile ? tile.getSplatValue<TypedAttr>() : op.getValue();
    Value value = literal(scalar.getType(), spellConstant(scalar));
    if (tile)
      call(op, "splat", value);
    else
      values.map(op.getResult(), value);
  }

  void emit(scf::ForOp op) {
    SmallVector<Value> variables;
    for (Type type : op.getResultTypes())
      variables.push_back(declare(type));
    auto update = [&](ValueRange sources) {
      for (auto [variable, source] : llvm::zip_equal(variables, sources))
        assign(variable, values.lookup(source));
    };
    auto define = [&](ValueRange targets) {
      for (auto [variable, target] : llvm::zip_equal(variables, targets))
        if (!target.use_empty())
          values.map(target, read(variable, target.getType()));
    };

    update(op.getInitArgs());
    // The tile program has unrolled what it wants unrolled.
    emitc::VerbatimOp::create(builder,
                              builder.getStringAttr("#pragma unroll 1"));
    auto loop = emitc::ForOp::create(builder, values.lookup(op.getLowerBound()),
                                     values.lookup(op.getUpperBound()),
                                     values.lookup(op.getStep()));
    builder.setInsertionPointToStart(loop.getBody());
    values.map(op.getInductionVar(), loop.getInductionVar());
    define(op.getRegionIterArgs());
    emit(*op.getBody());
    update(op.getYieldedValues());
    builder.setInsertionPointAfter(loop);
    define(op.getResults());
  }

  void emit(scf::IfOp op) {
    auto branch =
        emitc::IfOp::create(builder, values.lookup(op.getCondition()),
                            /*addThenBlock=*/false, /*addElseBlock=*/false);
    for (auto [from, to] :
         llvm::zip_equal(op->getRegions(), branch->getRegions())) {
      if (from.empty())
        continue;
      builder.createBlock(&to);
      emit(from.front());
      emitc::YieldOp::create(builder);
    }
    builder.setInsertionPointAfter(branch);
  }

  void emit(tile::ProgramIdOp op) {
    Value inner = index(1);
    for (Value extent : ArrayRef(grid).take_front(op.getAxis()))
      inner = emitc::MulOp::create(builder, indexType, inner, extent);
    call(op, "getProgramId", {firstProgram, inner, grid[op.getAxis()]});
  }

  void emit(memref::DimOp op) {
    values.map(op.getResult(),
               arrays[op.getSource()].sizes[*op.getConstantIndex()]);
  }

  // Within registers.

  void emit(tile::SplatOp op) { call(op, "splat"); }

  void emit(tile::IotaOp op) {
    call(op, instantiate("iota", names.getIndices(getLayout(op.getType()))));
  }

  /// The layouts say it all.
  void emit(tile::TransposeOp op) {
    values.map(op.getResult(), values.lookup(op.getInput()));
  }

  void emit(tile::BroadcastOp op) {
    call(op, instantiate("broadcast",
                         spellRegistersWithout(op.getType(), op.getAxis())));
  }

  void emit(tile::ReduceOp op) {
    TileType input = op.getInput().getType();
    int laneMask = 0;
    for (auto [bit, basis] : llvm::enumerate(getLayout(input).getLanes()))
      if (basis & getAxisMask(input, op.getAxis()))
        laneMask |= 1 << bit;
    call(op, instantiate("reduce",
                         op.getKind() == tile::ReduceKind::Add ? "Add" : "Max",
                         spellRegistersWithout(input, op.getAxis()), laneMask));
  }

  void emit(tile::CumsumOp op) {
    call(op, instantiate("cumsum",
                         std::min(op.getType().getNumElements(), kLanes)));
  }

  // Global memory.

  static int64_t getWidth(tile::AccessOpInterface op) {
    return std::min(getMaxWidth(op), getRun(op.getTileType()));
  }
  std::string getIndices(tile::AccessOpInterface op) {
    return names.getIndices(getLayout(op.getTileType()));
  }

  void emit(memref::LoadOp op) {
    const Array &array = arrays[op.getMemRef()];
    call(op, "loadScalar", {array.address, getOffset(array, op.getIndices())});
  }

  void emit(tile::LoadOp op) {
    call(op, instantiate("loadGlobal", getIndices(op), getWidth(op)),
         getWindow(op));
  }

  void emit(tile::StoreOp op) {
    call(op, instantiate("storeGlobal", getIndices(op), getWidth(op)),
         {getWindow(op), values.lookup(op.getTile())});
  }

  void emit(tile::AtomicAddOp op) {
    call(op, instantiate("addToGlobal", getIndices(op)),
         {getWindow(op), values.lookup(op.getTile())});
  }

  /// The layout tells the width: pipelining may have hidden what proved it.
  void emit(CopyAsyncOp op) {
    call(
        op,
        instantiate("copyAsync", getIndices(op), getRun(op.getTileType()),
                    names.getOffsets(op.getLayout(), op.getBuffer().getType())),
        {getWindow(op), values.lookup(op.getBuffer())});
  }

  // Shared memory.

  void emit(AllocOp op) {
    std::string text = formatv("getShared({0})", *op.getOffset());
    values.map(op.getResult(), literal(op.getType(), text));
  }

  void emit(SlotOp op) {
    call(op, instantiate("getSlot", op.getType().getSlotBytes()));
  }

  void emit(ReadOp op) {
    call(op, instantiate("readShared",
                         names.getAccess(op.getType(), op.getBuffer().getType(),
                                         /*writing=*/false)));
  }

  void emit(WriteOp op) {
    call(op,
         instantiate("writeShared", names.getAccess(op.getTile().getType(),
                                                    op.getBuffer().getType(),
                                                    /*writing=*/true)));
  }

  void emit(BarrierOp op) { call(op, "barrier"); }
  void emit(CommitOp op) { call(op, "commitCopies"); }
  void emit(WaitOp op) {
    call(op, instantiate("waitForCopies", op.getPending()));
  }

  // Tensor cores.

  /// How to read a right operand, of the shape of `type`, from `buffer`.
  std::string getRightAccess(TileType type, SharedType buffer,
                             bool transposed) {
    type =
        type.cloneWithEncoding(getRightOperandLayout(type, kernel.getWarps()));
    return names.getAccess(transposed ? transpose(type) : type, buffer,
                           /*writing=*/false);
  }

  void emit(MmaOp op) {
    int64_t depth = op.getLhs().getType().getDimSize(1);
    int64_t width = op.getType().getDimSize(1);
    SharedType buffer = op.getRhs().getType();
    std::string right = getRightAccess(buffer.getTile().clone({depth, width}),
                                       buffer, op.getTransposed());
    call(op, instantiate("mma", right, depth / 16, width / 16));
  }

  void emit(InvertDiagonalOp op) {
    SharedType buffer = op.getBuffer().getType();
    call(op, instantiate("invertDiagonal", buffer.getTile().getDimSize(0),
                         kernel.getWarps(), names.getOffsets(buffer)));
  }

  void emit(MergeInverseOp op) {
    SharedType buffer = op.getBuffer().getType();
    std::string left = names.getAccess(op.getType(), buffer, /*writing=*/false);
    std::string right = getRightAccess(op.getType(), buffer, false);
    call(op, instantiate("mergeInverse", op.getType().getDimSize(0),
                         kernel.getWarps(), op.getTf32(), left, right));
  }

  tile::KernelOp kernel;
  LayoutNames &names;
  ImplicitLocOpBuilder builder;
  Type indexType;
  IRMapping values;
  DenseMap<Value, Array> arrays;
  SmallVector<Value> grid;
  Value firstProgram;
};

} // namespace

void emitKernel(tile::KernelOp kernel, StringRef symbol, LayoutNames &names) {
  KernelEmitter(kernel, names).emit(symbol);
}

} // namespace gdn::tilegpu
