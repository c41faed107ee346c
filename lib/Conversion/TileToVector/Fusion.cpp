#include "Fusion.h"

#include "Scratch.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

arith::ExtFOp cpu::getWidening(tile::LoadOp load) {
  return load->hasOneUse() ? dyn_cast<arith::ExtFOp>(*load->user_begin())
                           : nullptr;
}

static bool isLhsOfDot(OpOperand &use) {
  auto dot = dyn_cast<tile::DotOp>(use.getOwner());
  return dot && &use == &dot.getLhsMutable();
}

/// The rows of its input that `slice` spans, if they have a name.
static OpFoldResult getEnd(tile::SliceOp slice) {
  std::optional<int64_t> first = getConstantIntValue(slice.getFirst());
  std::optional<int64_t> valid = getConstantIntValue(slice.getValid());
  if (first && valid)
    return Builder(slice).getIndexAttr(*first + *valid);
  return first == 0 ? OpFoldResult(slice.getValid()) : OpFoldResult();
}

OpFoldResult cpu::getLiveRows(Value matrix) {
  if (getShape(matrix).size() != 2)
    return {};
  OpFoldResult rows;
  SetVector<Value> reached;
  reached.insert(matrix);
  for (size_t next = 0; next < reached.size(); ++next)
    for (OpOperand &use : reached[next].getUses()) {
      Operation *user = use.getOwner();
      auto dot = dyn_cast<tile::DotOp>(user);
      if (dot ? &use != &dot.getRhsMutable()
              : user->hasTrait<OpTrait::Elementwise>()) {
        reached.insert(user->getResult(0));
        continue;
      }
      OpFoldResult end;
      if (auto slice = dyn_cast<tile::SliceOp>(user))
        end = getEnd(slice);
      else if (auto store = dyn_cast<tile::StoreOp>(user);
               store && !store.getValid().empty() &&
               matrix.getDefiningOp<tile::SliceOp>())
        end = getAsOpFoldResult(store.getValid().front());
      if (!end ||
          (rows && rows != end && (isa<Value>(rows) || isa<Value>(end))))
        return {};
      if (!rows || getConstantIntValue(rows) < getConstantIntValue(end))
        rows = end;
    }
  return rows;
}

Value cpu::emitLiveRows(Emitter &emit, const IRMapping &scalars, Value matrix) {
  OpFoldResult live = getLiveRows(matrix);
  if (!live)
    return nullptr;
  std::optional<int64_t> known = getConstantIntValue(live);
  Value count =
      known ? emit.index(*known) : scalars.lookupOrNull(cast<Value>(live));
  return count ? emit.min(count, getShape(matrix).front()) : nullptr;
}

bool cpu::isReadInPlace(tile::LoadOp load) {
  MemRefType memory = load.getMemory().getType();
  auto isWhole = [](auto axis) {
    return getConstantIntValue(std::get<0>(axis)) >= std::get<1>(axis);
  };
  auto hasFewRows = [&](OpOperand &use) {
    auto dot = dyn_cast<tile::DotOp>(use.getOwner());
    return dot && &use == &dot.getRhsMutable() &&
           dot->getBlock() == load->getBlock() && getLiveRows(dot);
  };
  auto isLaterStore = [&](Operation *op) {
    Operation *outer = load->getBlock()->findAncestorOpInBlock(*op);
    return outer && load->isBeforeInBlock(outer) &&
           hasEffect<MemoryEffects::Write>(op, load.getMemory());
  };
  return !load->use_empty() && llvm::all_of(load->getUses(), hasFewRows) &&
         memory.isLastDimUnitStride() &&
         load.getAlong().back() == memory.getRank() - 1 &&
         llvm::all_of(llvm::zip(load.getValid(), load.getType().getShape()),
                      isWhole) &&
         llvm::none_of(load.getMemory().getUsers(), isLaterStore);
}

Fusion::Fusion(tile::KernelOp kernel) {
  // Backwards, so that an op's users are decided before it.
  kernel.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op->getNumResults() != 1 || !isTile(op->getResult(0)) || !canFuse(op))
      return;
    Readers readers = getReaders(op->getResult(0));
    fused[op] = std::move(readers);
  });
}

Fusion::Readers Fusion::getReaders(Value tile) const {
  Readers readers;
  for (Operation *user : tile.getUsers()) {
    if (auto found = fused.find(user); found != fused.end())
      readers.insert_range(found->second);
    else
      readers.insert(user);
  }
  return readers;
}

/// Whether the user fetches elements more than once or one at a time. A yield
/// only copies, so that no expression sees half of the next iteration's values.
bool Fusion::needsBuffer(OpOperand &use) const {
  Operation *user = use.getOwner();
  if (auto dot = dyn_cast<tile::DotOp>(user))
    return &use != &dot.getAccumulatorMutable();
  if (isa<tile::SliceOp>(user))
    return getShape(use.get()).size() == 1;
  if (isa<tile::TransposeOp>(user))
    return isFused(user);
  return isa<tile::BroadcastOp, tile::CumsumOp, tile::DecayedDotOp,
             tile::DecayedDotBackwardOp, tile::TriInverseOp, scf::YieldOp>(
      user);
}

bool Fusion::canFuse(Operation *op) const {
  if (auto load = dyn_cast<tile::LoadOp>(op))
    return getWidening(load) || isReadInPlace(load);
  // A dot takes its left operand a scalar at a time, in either order.
  if (isa<tile::TransposeOp>(op))
    return llvm::all_of(op->getUses(), isLhsOfDot);
  if (llvm::any_of(op->getUses(),
                   [&](OpOperand &use) { return needsBuffer(use); }))
    return false;
  if (isa<arith::ConstantOp, tile::SplatOp, tile::IotaOp, tile::BroadcastOp>(
          op))
    return true;
  if (!op->hasTrait<OpTrait::Elementwise>())
    return false;
  // A load must happen in its place among the program's stores.
  if (auto load = op->getOperand(0).getDefiningOp<tile::LoadOp>();
      load && getWidening(load))
    return false;

  Readers readers = getReaders(op->getResult(0));
  return readers.empty() ||
         (readers.size() == 1 && readers[0]->getParentOfType<scf::ForOp>() ==
                                     op->getParentOfType<scf::ForOp>());
}
