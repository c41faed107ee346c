// Brings each operand into the layout, or the shared buffer, that its user
// needs.

#include "LayoutInference.h"

#include "gdn/Conversion/TileToTileGpu/Passes.h"
#include "gdn/Dialect/Tile/IR/Roles.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/TypeSwitch.h"

namespace gdn {
#define GEN_PASS_DEF_CONVERTTILETOTILEGPU
#include "gdn/Conversion/TileToTileGpu/Passes.h.inc"
} // namespace gdn

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

/// The least that cp.async moves, and the most that any access does, in bits.
constexpr int64_t kMinAsyncBits = 32, kMaxAccessBits = 128;
/// A thread has 255 registers. Far beyond them, NVRTC would take minutes.
constexpr int64_t kMaxElementsPerThread = 1024;
constexpr int64_t kMaxStagedBytes = 8192;
/// For one thread and one vector.
constexpr int64_t kManyLoads = 8;

TileType getTileType(Value value) { return cast<TileType>(value.getType()); }

/// Those of one thread.
int64_t countElements(LayoutAttr layout) {
  return int64_t(1) << (layout ? layout.getRegisters().size() : 0);
}

bool isFree(Value value) {
  return isa<TileType>(value.getType()) && !getLayout(value.getType());
}

bool picksTile(Operation *op) {
  auto select = dyn_cast<arith::SelectOp>(op);
  return select && !isa<TileType>(select.getCondition().getType());
}

class KernelConverter {
public:
  /// Converts `body`, which is the kernel's own or that of one of its roles.
  KernelConverter(tile::KernelOp kernel, Block &body, int64_t warps)
      : kernel(kernel), body(body), warps(warps),
        isRole(isa<RoleOp>(body.getParentOp())), layouts(body, warps),
        builder(kernel.getContext()) {}

  void run() {
    layouts.run();
    SmallVector<Operation *> ops;
    body.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });

    SmallVector<Operation *> free;
    for (Operation *op : ops) {
      if (auto read = dyn_cast<ReadOp>(op))
        buffers[read] = read.getBuffer();
      if (llvm::any_of(op->getResults(), isFree)) {
        free.push_back(op);
        continue;
      }
      builder.setInsertionPoint(op);
      convert(op);
    }
    for (Operation *op : llvm::reverse(free))
      op->erase();
  }

private:
  void convert(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<tile::DotOp, tile::TriInverseOp>([&](auto op) {
          op.replaceAllUsesWith(convertToTensorCores(op));
          op.erase();
        })
        .Case<tile::StoreOp, tile::AtomicAddOp>([&](auto op) {
          convertStored(op.getTileMutable(), getLayoutForStore(op));
        })
        .Case([&](WriteOp op) {
          if (isRole)
            sent[op.getTile()] = op.getBuffer();
          op.getTileMutable().set(getInAnyLayout(op.getTile()));
        })
        .Case([&](tile::ReduceOp op) {
          require(op.getInputMutable(), layouts.getInputLayout(op));
        })
        .Case([&](scf::ForOp op) {
          requireEach(op.getInitArgsMutable(), op.getResultTypes());
        })
        .Case([&](scf::YieldOp op) {
          requireEach(op->getOpOperands(), op->getParentOp()->getResultTypes());
        })
        .Case([](tile::TransposeOp) {})
        .Default([&](Operation *op) {
          for (OpOperand &operand : op->getOpOperands())
            if (isa<TileType>(operand.get().getType()))
              require(operand, getLayout(op->getResultTypes().front()));
        });
  }

  void require(OpOperand &operand, LayoutAttr layout) {
    Value value = get(operand.get(), layout);
    auto read = value.getDefiningOp<ReadOp>();
    if (Attribute again = operand.getOwner()->getAttr(tile::kAgainAttr);
        again && read)
      read->setAttr(tile::kAgainAttr, again);
    operand.set(value);
  }

  /// A transpose is made on its way into shared memory. On the way out it would
  /// be read an element at a time, from few banks. A branch that stores a tile
  /// from outside fills a buffer of its own, so that the other side need not
  /// hold one.
  void convertStored(OpOperand &tile, LayoutAttr layout) {
    Value value = tile.get();
    auto swap = value.getDefiningOp<tile::TransposeOp>();
    bool isLate = isa<scf::IfOp>(builder.getBlock()->getParentOp()) &&
                  value.getParentBlock() != builder.getBlock();
    if (!(swap || isLate) || isFree(value) ||
        getLayout(value.getType()) == layout)
      return require(tile, layout);
    tile.set(ReadOp::create(
        builder, value.getLoc(), getTileType(value).cloneWithEncoding(layout),
        isLate ? writeToNewBuffer(value) : getBuffer(value)));
  }

  void requireEach(MutableArrayRef<OpOperand> operands, TypeRange types) {
    for (auto [operand, type] : llvm::zip_equal(operands, types))
      if (LayoutAttr layout = getLayout(type))
        require(operand, layout);
  }

  Value convertToTensorCores(tile::DotOp op) {
    Value rhs = op.getRhs();
    auto swap = rhs.getDefiningOp<tile::TransposeOp>();
    Value buffer = getBuffer(swap ? swap.getInput() : rhs);
    if (isRole && tile::suitsWarpGroups(op, warps))
      return convertToWgmma(op, buffer, bool(swap));
    Value lhs = get(op.getLhs(), getMmaLayout(op.getLhs().getType(), warps));
    Value accumulator = get(op.getAccumulator(), getLayout(op.getType()));
    return MmaOp::create(builder, op.getLoc(), op.getType(), lhs, buffer,
                         accumulator, bool(swap));
  }

  /// A left operand that is in shared memory anyway stays there.
  Value convertToWgmma(tile::DotOp op, Value rhs, bool transposedRhs) {
    auto swap = op.getLhs().getDefiningOp<tile::TransposeOp>();
    Value source = swap ? swap.getInput() : op.getLhs();
    bool stays = isa_and_present<ReadOp, tile::LoadOp>(source.getDefiningOp());
    Value buffer = stays ? getBuffer(source) : sent.lookup(source);
    Value lhs =
        buffer ? buffer
               : get(op.getLhs(), getMmaLayout(op.getLhs().getType(), warps));
    Value accumulator;
    if (!matchPattern(op.getAccumulator(), m_PosZeroFloat()))
      accumulator = get(op.getAccumulator(), getLayout(op.getType()));
    return WgmmaOp::create(builder, op.getLoc(), op.getType(), lhs, rhs,
                           accumulator, buffer && swap, transposedRhs);
  }

  Value convertToTensorCores(tile::TriInverseOp op) {
    // The work is done in place, so the buffer cannot be one that others read.
    Value buffer = writeToNewBuffer(getInAnyLayout(op.getInput()));
    InvertDiagonalOp::create(builder, op.getLoc(), buffer);
    return MergeInverseOp::create(builder, op.getLoc(), op.getType(), buffer,
                                  op.getTf32());
  }

  /// Channels leave a role no room for a large matrix that it moves just once,
  /// or once for each run of a loop.
  bool goesDirectly(tile::AccessOpInterface op) {
    TileType type = op.getTileType();
    return !kernel.getOps<ChannelOp>().empty() &&
           (!op->getParentOfType<scf::ForOp>() ||
            !op->getBlock()->getOps<scf::ForOp>().empty()) &&
           type.getNumElements() * type.getElementTypeBitWidth() >
               8 * kMaxStagedBytes;
  }

  /// A matrix goes through shared memory if that makes its stores wider.
  LayoutAttr getLayoutForStore(tile::AccessOpInterface op) {
    TileType type = op.getTileType();
    if (!getLayout(type))
      type = type.cloneWithEncoding(layouts.getDefault(type));
    int64_t width = getMaxWidth(op);
    if (type.getRank() == 1 || getRun(type) >= width || goesDirectly(op))
      return getLayout(type);
    return getBlockedLayout(type, warps, width);
  }

  //===--------------------------------------------------------------------===//
  // Tiles in registers
  //===--------------------------------------------------------------------===//

  /// `value` in `layout`, for a user at the insertion point.
  Value get(Value value, LayoutAttr layout) {
    TileType type = getTileType(value).cloneWithEncoding(layout);
    Operation *op = value.getDefiningOp();
    if (value.getType() == type && !(op && op->hasAttr(tile::kAsideAttr)))
      return value;
    if (auto swap = dyn_cast_if_present<tile::TransposeOp>(op))
      return tile::TransposeOp::create(
          builder, op->getLoc(), type,
          get(swap.getInput(), getLayout(transpose(type))));
    if (!isFree(value) || isStaged(op, type))
      return ReadOp::create(builder, value.getLoc(), type, getBuffer(value));

    // A matrix takes too many registers to be kept through a loop, so it is
    // made where it is used. A load stays, since memory may change, and so
    // does a choice between two, which frees one.
    bool sinks =
        type.getRank() == 2 && !isa<tile::LoadOp>(op) && !picksTile(op);
    Value made = remade.lookup({value, layout});
    // Nor has a role the registers to keep a widened one outside a loop.
    bool repeats = isRole && isa<arith::ExtFOp>(op) &&
                   !isa<scf::ForOp>(builder.getBlock()->getParentOp());
    if (!made || (sinks && (repeats || !isAtHand(made)))) {
      OpBuilder::InsertionGuard guard(builder);
      if (!sinks)
        builder.setInsertionPoint(op);
      made = remake(op, type);
      remade[{value, layout}] = made;
    }
    return made;
  }

  /// Whether straight-line code leads from `value` to the insertion point.
  bool isAtHand(Value value) {
    for (Operation &op : llvm::reverse(llvm::make_range(
             builder.getBlock()->begin(), builder.getInsertionPoint())))
      if (&op == value.getDefiningOp() || op.getNumRegions() != 0)
        return op.getNumRegions() == 0;
    return false;
  }

  Value getInAnyLayout(Value value) {
    return isFree(value) ? get(value, layouts.getDefault(getTileType(value)))
                         : value;
  }

  /// Makes a free tile, as `type`, at the insertion point.
  Value remake(Operation *op, TileType type) {
    if (auto slice = dyn_cast<tile::SliceOp>(op))
      return ReadSliceOp::create(builder, op->getLoc(), type,
                                 getBuffer(slice.getInput()), slice.getFirst(),
                                 slice.getValid());
    OpBuilder::InsertionGuard guard(builder);
    Operation *copy = builder.clone(*op);
    copy->getResult(0).setType(type);
    builder.setInsertionPoint(copy);

    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      constant.setValueAttr(
          cast<DenseElementsAttr>(constant.getValue()).resizeSplat(type));
    auto broadcast = dyn_cast<tile::BroadcastOp>(copy);
    for (OpOperand &operand : copy->getOpOperands())
      if (isa<TileType>(operand.get().getType()))
        require(operand, broadcast ? removeAxis(type, broadcast.getAxis())
                                   : getLayout(type));
    return copy->getResult(0);
  }

  //===--------------------------------------------------------------------===//
  // Tiles in shared memory
  //===--------------------------------------------------------------------===//

  static bool canCopyAsync(tile::LoadOp load) {
    return getMaxWidth(load) * load.getType().getElementTypeBitWidth() >=
           kMinAsyncBits;
  }

  /// Whether `op` is a load that should reach `type` through shared memory:
  /// so that it can be fetched ahead, or read in wider pieces.
  bool isStaged(Operation *op, TileType type) {
    auto load = dyn_cast<tile::LoadOp>(op);
    if (!load)
      return isa<ReadOp>(op);
    if (buffers.contains(load) ||
        (kernel.getStages() > 1 && isa<scf::ForOp>(load->getParentOp()) &&
         canCopyAsync(load)))
      return true;
    // Each warp would load the whole of a vector of column factors.
    if (type.getRank() == 1)
      return !isRole && canCopyAsync(load) &&
             getRun(type) * kManyLoads <= countElements(getLayout(type));
    return !goesDirectly(load) &&
           getRun(type) * type.getElementTypeBitWidth() < kMaxAccessBits;
  }

  Value allocate(Value value) {
    auto type = SharedType::get(value.getContext(),
                                getTileType(value).dropEncoding(), 1);
    return AllocOp::create(builder, value.getLoc(), type, nullptr);
  }

  Value writeToNewBuffer(Value value) {
    Value buffer = allocate(value);
    WriteOp::create(builder, value.getLoc(), value, buffer);
    return buffer;
  }

  Value loadToNewBuffer(tile::LoadOp load) {
    LayoutAttr layout =
        getBlockedLayout(load.getType(), warps, getMaxWidth(load));
    if (!canCopyAsync(load))
      return writeToNewBuffer(
          remake(load, load.getType().cloneWithEncoding(layout)));
    Value buffer = allocate(load);
    CopyAsyncOp::create(builder, load.getLoc(), load.getMemory(),
                        load.getOffsets(), load.getAlong(), load.getValid(),
                        buffer, layout);
    return buffer;
  }

  /// Filled as early as can be, so that one barrier serves several buffers.
  Value getBuffer(Value value) {
    if (Value buffer = buffers.lookup(value))
      return buffer;
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfterValue(value);
    auto load = value.getDefiningOp<tile::LoadOp>();
    Value buffer =
        load ? loadToNewBuffer(load) : writeToNewBuffer(getInAnyLayout(value));
    buffers[value] = buffer;
    return buffer;
  }

  tile::KernelOp kernel;
  Block &body;
  int64_t warps;
  bool isRole;
  LayoutInference layouts;
  OpBuilder builder;
  DenseMap<std::pair<Value, LayoutAttr>, Value> remade;
  DenseMap<Value, Value> buffers;
  /// The slots in which this role has handed tiles to others.
  DenseMap<Value, Value> sent;
};

LogicalResult checkRegisters(tile::KernelOp kernel) {
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    for (Type type : op->getResultTypes()) {
      int64_t elements = countElements(getLayout(type));
      if (elements > kMaxElementsPerThread)
        return op->emitOpError("would keep ")
               << elements << " elements in each thread, and the limit is "
               << kMaxElementsPerThread << "; use smaller tiles or more warps";
    }
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

struct ConvertTileToTileGpu
    : gdn::impl::ConvertTileToTileGpuBase<ConvertTileToTileGpu> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    auto roles = kernel.getOps<RoleOp>();
    if (roles.empty()) {
      // The conversion relies on its rules, such as that no tile has a layout.
      // tilegpu-split-roles has checked the kernels that it made.
      OpPassManager checks(tile::KernelOp::getOperationName());
      checks.addPass(tile::createVerifyKernels());
      if (failed(runPipeline(checks, kernel)) || failed(verifyShapes(kernel)))
        return signalPassFailure();
      KernelConverter(kernel, kernel.getBodyRegion().front(), kernel.getWarps())
          .run();
    }
    for (RoleOp role : roles)
      KernelConverter(kernel, *role.getBody(), role.getWarps()).run();
    if (failed(checkRegisters(kernel)))
      signalPassFailure();
  }
};

} // namespace
