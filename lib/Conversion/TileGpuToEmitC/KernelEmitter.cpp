#include "KernelEmitter.h"

#include "HopperEmitter.h"

#include "gdn/Dialect/Tile/IR/FusedSums.h"
#include "gdn/Dialect/Tile/IR/IdleSpans.h"
#include "gdn/Dialect/Tile/IR/RareBranches.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using llvm::formatv;

namespace gdn::tilegpu {
namespace {

using Sharing = LayoutNames::Sharing;

class KernelEmitter : CudaWriter {
public:
  KernelEmitter(tile::KernelOp kernel, StringRef symbol, LayoutNames &names)
      : CudaWriter(kernel, symbol, names), hopper(*this),
        idle(tile::findArgument(kernel, tile::kIdleAttr)) {}

  void emit() {
    names.setFixedBuffers(hasRoles());
    if (hasRoles())
      emitc::CallOpaqueOp::create(builder, TypeRange(), "checkSharedStart",
                                  ValueRange());
    emitProgram(kernel.getBodyRegion().front());
    finish(hopper.emitRoles([&](Block &body) { emitProgram(body); }));
  }

private:
  bool hasRoles() { return !kernel.getOps<RoleOp>().empty(); }

  /// That of the kernel or of a role. One that repeats work to save registers
  /// has none for hoisted addresses either. Rare branches do not count.
  void emitProgram(Block &body) {
    WalkResult search = body.walk([](Operation *op) {
      return op->hasAttr(tile::kAgainAttr) && !tile::isRare(op)
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    repeatsWork = search.wasInterrupted();
    isCrowded = idle && body.walk([](MmaOp) { return WalkResult::interrupt(); })
                            .wasInterrupted();
    if (!idle || !body.getOps<RoleOp>().empty())
      return emit(body);
    Value inner = countInner(kLastAxis);
    emitc::VerbatimOp::create(builder,
                              builder.getStringAttr("#pragma unroll 1"));
    emitc::VerbatimOp::create(
        builder,
        "for (" + spellBusy() + " busy({}); busy.takeTurn({}, {}, {}, {});) {{",
        ValueRange{firstProgram, firstProgram, inner, grid[kLastAxis],
                   arrays[idle].address});
    emit(body);
    emitc::VerbatimOp::create(builder, builder.getStringAttr("}"));
  }

  std::string spellBusy() {
    auto size = kernel.getArgAttrOfType<IntegerAttr>(idle.getArgNumber(),
                                                     tile::kIdleAttr);
    return instantiate("Busy", size.getInt());
  }

  /// The points that the axes before `axis` have together.
  Value countInner(unsigned axis) {
    Value inner = index(1);
    for (Value extent : ArrayRef(grid).take_front(axis))
      inner = emitc::MulOp::create(builder, indexType, inner, extent);
    return inner;
  }

  void emit(Block &block) {
    for (Operation &op : block.without_terminator()) {
      builder.setLoc(op.getLoc());
      bool isShort =
          repeatsWork || (isCrowded && isa<tile::AccessOpInterface>(op));
      names.setSharing(tile::isRare(&op) ? Sharing::None
                       : isShort         ? Sharing::Little
                                         : Sharing::All);
      if (hopper.tryToEmit(&op))
        continue;
      TypeSwitch<Operation *>(&op)
          .Case<arith::CmpIOp, arith::ConstantOp, arith::TruncFOp,
                memref::DimOp, memref::LoadOp, scf::ForOp, scf::IfOp,
                tile::AtomicAddOp, tile::BroadcastOp, tile::CumsumOp,
                tile::IotaOp, tile::LoadOp, tile::ProgramIdOp, tile::ReduceOp,
                tile::SplatOp, tile::StoreOp, tile::TransposeOp, AllocOp,
                BarrierOp, CommitOp, CopyAsyncOp, InvertDiagonalOp,
                MergeInverseOp, MmaOp, ReadOp, ReadSliceOp, SlotOp, WaitOp,
                WriteOp>([&](auto op) { emit(op); })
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

  /// A product of two f16 is exact in f32, so one rounding gives the same bits.
  void emit(arith::TruncFOp op) {
    auto product = op.getIn().getDefiningOp<arith::MulFOp>();
    SmallVector<Value, 2> factors;
    for (Value factor :
         product ? ValueRange(product->getOperands()) : ValueRange())
      if (auto wide = factor.getDefiningOp<arith::ExtFOp>();
          wide && wide.getIn().getType() == op.getType())
        factors.push_back(values.lookup(wide.getIn()));
    auto type = dyn_cast<TileType>(op.getType());
    if (factors.size() == 2 && type && type.getElementType().isF16() &&
        !getLayout(type).getRegisters().empty())
      return call(op, "arith::mulfPairs", factors);
    call(op, getElementwiseName(op));
  }

  /// NVRTC would put off a sum of matrices that is used only after `loop`, and
  /// keep all its terms until then.
  void finishSumsBefore(scf::ForOp loop) {
    Block *block = loop->getBlock();
    auto isLater = [&](Operation *user) {
      return loop->isBeforeInBlock(block->findAncestorOpInBlock(*user));
    };
    for (Operation &sum : *block) {
      if (!isa<arith::AddFOp, math::FmaOp>(sum))
        continue;
      auto type = dyn_cast<TileType>(sum.getResultTypes().front());
      if (type && type.getRank() == 2 && type.getElementType().isF32() &&
          sum.isBeforeInBlock(loop) && llvm::all_of(sum.getUsers(), isLater))
        emitc::CallOpaqueOp::create(builder, TypeRange(), "pin",
                                    values.lookup(sum.getResult(0)));
    }
  }

  /// NVRTC would widen a vector, such as a filter's, again in each iteration.
  void widenVectorsBefore(scf::ForOp loop) {
    auto isInside = [&](Operation *user) {
      return loop->isProperAncestor(user);
    };
    for (auto wide : loop->getBlock()->getOps<arith::ExtFOp>())
      if (auto load = wide.getIn().getDefiningOp<tile::LoadOp>();
          load && load.getType().getRank() == 1 && !wide->use_empty() &&
          llvm::all_of(wide->getUsers(), isInside))
        emitc::CallOpaqueOp::create(builder, TypeRange(), "pin",
                                    values.lookup(wide.getResult()));
  }

  void emit(scf::ForOp op) {
    finishSumsBefore(op);
    widenVectorsBefore(op);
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
    for (Value result : op.getResults())
      values.map(result, declare(result.getType()));
    Value condition = values.lookup(op.getCondition());
    if (op->hasAttr(tile::kRareAttr))
      condition = emitc::CallOpaqueOp::create(builder, condition.getType(),
                                              "rarely", condition)
                      .getResult(0);
    auto branch =
        emitc::IfOp::create(builder, condition,
                            /*addThenBlock=*/false, /*addElseBlock=*/false);
    for (auto [from, to] :
         llvm::zip_equal(op->getRegions(), branch->getRegions())) {
      if (from.empty())
        continue;
      builder.createBlock(&to);
      emit(from.front());
      for (auto [result, given] : llvm::zip_equal(
               op.getResults(), from.front().getTerminator()->getOperands()))
        assign(values.lookup(result), values.lookup(given));
      emitc::YieldOp::create(builder);
    }
    builder.setInsertionPointAfter(branch);
  }

  void emit(tile::ProgramIdOp op) {
    Value inner = countInner(op.getAxis());
    if (idle && op.getAxis() == kLastAxis)
      return call(op, spellBusy() + "::getProgramId",
                  {firstProgram, inner, arrays[idle].address});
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

  /// Whether `value` holds each element's position along `axis` of a matrix.
  static bool isPosition(Value value, uint32_t axis) {
    auto broadcast = value.getDefiningOp<tile::BroadcastOp>();
    return broadcast && broadcast.getAxis() != axis &&
           broadcast.getInput().getDefiningOp<tile::IotaOp>();
  }

  /// The mask of a triangle is cheap to find, and too large to keep.
  void emit(arith::CmpIOp op) {
    using enum arith::CmpIPredicate;
    if (!isPosition(op.getLhs(), 1) || !isPosition(op.getRhs(), 0) ||
        !llvm::is_contained({slt, sle}, op.getPredicate()))
      return call(op, getElementwiseName(op));
    auto type = cast<TileType>(op.getType());
    names.setSharing(std::max(names.getSharing(), Sharing::Little));
    call(op,
         instantiate("findTriangle", names.getIndices(getLayout(type)),
                     type.getDimSize(1), op.getPredicate() == sle ? 0 : -1,
                     triangles++),
         {});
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
    if (auto factors = tile::getNarrowFactors(op);
        !factors.empty() &&
        getLayout(input) == getMmaLayout(input, getWarps(op)))
      return call(op, "dotRows",
                  {values.lookup(factors[0]), values.lookup(factors[1])});
    int laneMask = 0;
    for (auto [bit, basis] : llvm::enumerate(getLayout(input).getLanes()))
      if (basis & getAxisMask(input, op.getAxis()))
        laneMask |= 1 << bit;
    std::string target = spellRegistersWithout(input, op.getAxis());
    if (arith::MulFOp products = tile::getFusedProducts(op);
        products && input.getRank() == 2)
      return call(
          op, instantiate("sumProducts", target, laneMask),
          {values.lookup(products.getLhs()), values.lookup(products.getRhs())});
    call(op, instantiate("reduce",
                         op.getKind() == tile::ReduceKind::Add ? "Add" : "Max",
                         target, laneMask));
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
    std::string text =
        formatv("{0}({1})", hasRoles() ? "getFixedShared" : "getShared",
                *op.getOffset());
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

  /// A vector counts as one column.
  void emit(ReadSliceOp op) {
    SharedType buffer = op.getBuffer().getType();
    TileType type = op.getType();
    int64_t columns = type.getNumElements() / type.getDimSize(0);
    int64_t width = std::min({getRun(type), columns,
                              tile::kMaxAlignment / buffer.getElementBytes()});
    call(op, instantiate("readRows", names.getIndices(getLayout(type)), width,
                         buffer.getTile().getDimSize(0), columns,
                         names.getOffsets(buffer)));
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
  std::string getRightAccess(Operation *op, TileType type, SharedType buffer,
                             bool transposed) {
    type = type.cloneWithEncoding(getRightOperandLayout(type, getWarps(op)));
    return names.getAccess(transposed ? transpose(type) : type, buffer,
                           /*writing=*/false);
  }

  void emit(MmaOp op) {
    int64_t depth = op.getLhs().getType().getDimSize(1);
    int64_t width = op.getType().getDimSize(1);
    SharedType buffer = op.getRhs().getType();
    std::string right = getRightAccess(
        op, buffer.getTile().clone({depth, width}), buffer, op.getTransposed());
    call(op, instantiate("mma", right, depth / 16, width / 16));
  }

  void emit(InvertDiagonalOp op) {
    SharedType buffer = op.getBuffer().getType();
    call(op, instantiate("invertDiagonal", buffer.getTile().getDimSize(0),
                         getWarps(op), names.getOffsets(buffer)));
  }

  void emit(MergeInverseOp op) {
    SharedType buffer = op.getBuffer().getType();
    std::string right = getRightAccess(op, op.getType(), buffer, false);
    call(op, instantiate("mergeInverse", op.getType().getDimSize(0),
                         getWarps(op), op.getTf32(), right));
  }

  static constexpr unsigned kLastAxis = tile::kGridRank - 1;

  HopperEmitter hopper;
  int64_t triangles = 0;
  /// If there is one, a block runs programs in turns.
  BlockArgument idle;
  /// Of the program that is being written. With products, the addresses that
  /// NVRTC would hoist out of the turns crowd it.
  bool repeatsWork = false, isCrowded = false;
};

} // namespace

void emitKernel(tile::KernelOp kernel, StringRef symbol, LayoutNames &names) {
  KernelEmitter(kernel, symbol, names).emit();
}

} // namespace gdn::tilegpu
