// The executed FLOPs and the bytes of the tile ops.

#include "Models.h"

#include "gdn/Dialect/Tile/IR/FusedSums.h"

using namespace mlir;
using namespace gdn::tile;

namespace gdn::flops {
namespace {

/// The side of the blocks that a warp multiplies.
constexpr int64_t kBlock = 16;
constexpr int64_t kTf32Passes = 3;

struct TileModel {
  void count(DotOp op) {
    RankedTensorType lhs = op.getLhs().getType();
    Formula rows = lhs.getDimSize(0);
    addProducts(op, 2 * rows * lhs.getDimSize(1) * op.getType().getDimSize(1),
                lhs.getElementType().isF32() ? kTf32Passes : 1);
  }

  /// With m strips of 8 columns up to the diagonal, 16 rows take m (m + 1) / 2
  /// products of a strip and an 8x8 block.
  void count(TriInverseOp op) {
    int64_t blocks = op.getType().getDimSize(0) / kBlock;
    Formula n = blocks;
    Formula products = counter.atoms.div(n * (n + 1) * (4 * n + 5), 6);
    addProducts(op, products * 2 * kBlock * 8 * 8,
                op.getTf32() ? 1 : kTf32Passes);
  }

  /// A CPU takes the triangle alone. For a GPU they have become dots by now.
  void addDecayed(auto op, int64_t products) {
    ArrayRef<int64_t> shape = op.getGates().getType().getShape();
    Formula flops = products * int64_t(op.getLhs().size()) * shape[0] *
                    (shape[0] + 1) * shape[1];
    counter.addExecuted(flops, flops);
  }
  void count(DecayedDotOp op) { addDecayed(op, 1); }
  void count(DecayedDotBackwardOp op) { addDecayed(op, 2); }

  /// Tensor cores find such a sum on the diagonal of a product of 16 rows.
  void count(ReduceOp op) {
    if (!getNarrowFactors(op).empty())
      counter.addExecuted(0, Formula(op.getInput().getType().getNumElements()) *
                                 2 * kBlock * countCopies(op));
  }

  static int64_t getWarps(Operation *op, KernelOp kernel) {
    SmallVector<Role> roles = getRoles(kernel);
    return roles.empty() ? kernel.getWarps()
                         : roles[findRole(op, roles).value_or(0)].warps;
  }

  /// Warps share out the blocks of rows, and those in excess repeat them.
  static int64_t countCopies(Operation *op) {
    auto kernel = op->getParentOfType<KernelOp>();
    int64_t rows = cast<ShapedType>(op->getResult(0).getType()).getDimSize(0);
    return kernel ? std::max<int64_t>(getWarps(op, kernel) * kBlock / rows, 1)
                  : 1;
  }

  void addProducts(Operation *op, const Formula &flops, int64_t passes) {
    counter.addExecuted(flops, flops * passes * countCopies(op));
  }

  /// What is read again adds nothing to the least bytes.
  void count(LoadOp op) {
    if (!op->hasAttr(kAgainAttr))
      addAccess(Measure::Read, op);
  }
  void count(StoreOp op) { addAccess(Measure::Written, op); }
  void count(AtomicAddOp op) {
    addAccess(Measure::Read, op);
    addAccess(Measure::Written, op);
  }

  void addAccess(Measure measure, AccessOpInterface op) {
    Atoms &atoms = counter.atoms;
    Formula elements = 1;
    for (auto [axis, size] : llvm::enumerate(op.getTileType().getShape())) {
      Formula valid =
          op.getValid().empty() ? size : getInteger(op.getValid()[axis]);
      elements *= atoms.max(atoms.min(valid, size), 0);
    }
    counter.addAccess(measure, op.getMemory(), elements);
  }

  void count(ProgramIdOp op) {
    if (op.getAxis() < counter.programIds.size())
      counter.setInteger(op, counter.programIds[op.getAxis()]);
  }

  void count(SpanOp op) {
    Formula index = getInteger(op.getIndex());
    counter.setInteger(op.getStart(), counter.getElement(op.getEdges(), index));
    counter.setInteger(op.getLength(), counter.getLength(op.getEdges(), index));
    counter.addAccess(Measure::Read, op.getEdges(), 2);
  }

  void count(FindPieceOp op) {
    Value edges = op.getEdges();
    Formula slot = getInteger(op.getSlot());
    auto getFirstSlot = [&](const Formula &span) {
      Formula start = counter.getElement(edges, span);
      return counter.atoms.div(start, int64_t(op.getSize())) + span;
    };
    Formula span = counter.search(
        counter.getSize(edges, 0) - 1, [&](const Formula &candidate) {
          return counter.atoms.isLess(getFirstSlot(candidate), slot + 1);
        });
    counter.setInteger(op.getSpan(), span);
    counter.setInteger(op.getPiece(), slot - getFirstSlot(span));
    counter.addAccess(Measure::Read, edges, 1);
  }

  /// Slots that cannot be read are taken to hold no padding.
  void count(PoolSlotOp op) {
    Formula index = getInteger(op.getIndex());
    counter.setInteger(op, counter.getElement(op.getSlots(), index, index));
    counter.addAccess(Measure::Read, op.getSlots(), 1);
  }

  void count(WorkspaceOp op) {
    Sizes sizes;
    auto next = op.getSizes().begin();
    for (int64_t size : op.getType().getShape())
      sizes.push_back(ShapedType::isStatic(size) ? size : getInteger(*next++));
    counter.setSizes(op, sizes);
    counter.setView(op);
    if (op->hasAttr(kEdgesAttr))
      counter.setTable(op, counter.checkedBoundaries);
  }

  void count(FieldOp op) {
    counter.setSizes(op, counter.getSize(op.getRecords(), 0));
    counter.setView(op, op.getRecords());
  }

  void count(RequireBoundariesOp op) {
    counter.noteTable(op.getBoundaries(), Holds::Documents);
    counter.checkedBoundaries = counter.get(op.getBoundaries()).table;
    if (counter.checkedBoundaries)
      counter.checkedBoundaries->last = getInteger(op.getLimit());
  }

  void count(RequireSpansOp op) {
    counter.noteTable(op.getSpans(), Holds::ImageSpans);
  }

  Formula getInteger(Value value) { return counter.getInteger(value); }

  Counter &counter;
};

/// For ops that neither multiply matrices nor touch memory.
struct FreeModel {
  void count(Operation *) {}

  Counter &counter;
};

} // namespace

void attachTileModels(MLIRContext &context) {
  Attach<TileModel, AtomicAddOp, DecayedDotBackwardOp, DecayedDotOp, DotOp,
         FieldOp, FindPieceOp, LoadOp, PoolSlotOp, ProgramIdOp, ReduceOp,
         RequireBoundariesOp, RequireSpansOp, SpanOp, StoreOp, TriInverseOp,
         WorkspaceOp>::to(context);
  Attach<FreeModel, BroadcastOp, CumsumOp, IotaOp, RequireNonnegativeOp,
         RequireOp, RequirePositionsOp, RequireSlotsOp, SliceOp, SplatOp,
         TransposeOp>::to(context);
}

} // namespace gdn::flops
