#include "Fusion.h"

#include "Scratch.h"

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
    return getWidening(load) != nullptr;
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
