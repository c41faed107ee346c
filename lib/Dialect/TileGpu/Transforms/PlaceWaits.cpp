// Waits for products and for channels as late as can be, and gives slots back
// as early.

#include "gdn/Dialect/TileGpu/IR/TileGpu.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"

namespace gdn::tilegpu {
#define GEN_PASS_DEF_PLACEWAITS
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"
} // namespace gdn::tilegpu

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

/// The first op after `product` that needs it finished.
Operation *findFirstNeed(AsyncProduct product) {
  Operation *op = product->getNextNode();
  while (op && op->getNumRegions() == 0 &&
         !llvm::is_contained(op->getOperands(), product.getResult()))
    op = op->getNextNode();
  return op;
}

/// Whether results of so many elements take over a quarter of the registers.
bool crowds(RoleOp role, int64_t elements) {
  constexpr int64_t kAllRegisters = 256, kShare = 4;
  return role && kShare * elements / (kLanes * role.getWarps()) >
                     role.getRegisters().value_or(kAllRegisters);
}

/// A product that holds no register until it starts may start later. It does if
/// its result, with those that are used before it, would crowd the role.
void delayIfCrowded(AsyncProduct product) {
  Operation *need = findFirstNeed(product);
  if (!need || product.getAccumulator() ||
      !isa<SharedType>(product.getLhs().getType()))
    return;
  int64_t elements = 0;
  for (AsyncProduct other : product->getBlock()->getOps<AsyncProduct>())
    if (Operation *used = findFirstNeed(other);
        used && product->isBeforeInBlock(used) && !need->isBeforeInBlock(used))
      elements += other.getResult().getType().getNumElements();
  if (crowds(product->getParentOfType<RoleOp>(), elements))
    product->moveBefore(need);
}

/// Whether `value` has to outlast a product on its way to `user`, in a role
/// whose registers are counted out.
bool outlastsProduct(Value value, Operation *user) {
  auto role = user->getParentOfType<RoleOp>();
  if (!role || !role.getRegisters())
    return false;
  Operation *op = user->getPrevNode();
  while (op && op != value.getDefiningOp() && !isa<AsyncProduct>(op))
    op = op->getPrevNode();
  return isa_and_present<AsyncProduct>(op);
}

/// For a matrix that is narrowed only to take fewer registers meanwhile.
void renewNarrowed(arith::ExtFOp widening) {
  Value kept = widening.getIn();
  auto type = dyn_cast<RankedTensorType>(kept.getType());
  if (!type || type.getRank() != 2 || !kept.getDefiningOp<arith::TruncFOp>() ||
      !kept.hasOneUse() || !outlastsProduct(kept, widening))
    return;
  OpBuilder builder(widening);
  builder.setInsertionPointAfterValue(kept);
  widening.getInMutable().assign(RenewOp::create(builder, kept.getLoc(), kept));
}

/// For a left operand that waits for its first product.
void renewOperand(AsyncProduct product) {
  Value lhs = product.getLhs();
  // One that is also widened, or multiplied earlier, is needed before.
  auto isEarlier = [&](Operation *user) {
    return isa<arith::ExtFOp>(user) ||
           (isa<AsyncProduct>(user) &&
            user->getBlock() == product->getBlock() &&
            user->isBeforeInBlock(product));
  };
  if (isa<SharedType>(lhs.getType()) || !outlastsProduct(lhs, product) ||
      llvm::any_of(lhs.getUsers(), isEarlier))
    return;
  OpBuilder builder(product);
  builder.setInsertionPointAfterValue(lhs);
  product.getLhsMutable().assign(
      RenewOp::create(builder, product.getLoc(), lhs));
}

/// Whether `next` only adds to the result of `product`, which nothing else
/// reads. The two then share their registers, and need no wait between them.
bool continues(AsyncProduct next, AsyncProduct product) {
  return next && next.getAccumulator() == product.getResult() &&
         product.getResult().hasOneUse();
}

/// A product never runs across control flow, which ptxas would serialise.
void waitForProducts(Block &block) {
  SmallVector<AsyncProduct> running;
  DenseSet<Operation *> continued;
  auto finish = [&](size_t count, Block::iterator before) {
    if (count == 0)
      return;
    SetVector<Value> finished;
    for (AsyncProduct product : ArrayRef(running).take_front(count)) {
      if (!continued.contains(product))
        finished.insert(product.getResult());
      for (Value operand : product->getOperands())
        if (isa<SharedType>(operand.getType()))
          finished.insert(operand);
    }
    OpBuilder builder(&block, before);
    WgmmaWaitOp::create(builder, running[count - 1].getLoc(),
                        finished.getArrayRef(), running.size() - count);
    running.erase(running.begin(), running.begin() + count);
  };

  for (Operation &op : block) {
    auto product = dyn_cast<AsyncProduct>(op);
    if (!running.empty() && continues(product, running.back())) {
      continued.insert(running.back());
      running.push_back(product);
      continue;
    }
    size_t count = 0;
    for (auto [position, earlier] : llvm::enumerate(running))
      if (op.getNumRegions() != 0 || isa<scf::YieldOp, InvertDiagonalOp>(op) ||
          llvm::is_contained(op.getOperands(), earlier.getResult()) ||
          (!isa<AsyncProduct, ReadOp>(op) &&
           llvm::is_contained(op.getOperands(), earlier.getLhs())))
        count = position + 1;
    // A sum that goes on in a later product is not ready either.
    while (count != 0 && continued.contains(running[count - 1]))
      ++count;
    if (product && !running.empty() &&
        crowds(op.getParentOfType<RoleOp>(),
               product.getResult().getType().getNumElements() +
                   running.back().getResult().getType().getNumElements()))
      count = running.size();
    finish(count, op.getIterator());
    if (product)
      running.push_back(product);
  }
  finish(running.size(), block.end());
}

/// Moves `op` down to its first user, after doing so for the scalars that
/// follow from it. A role then waits for a scalar only where it needs it.
void sinkScalar(Operation *op) {
  Block *block = op->getBlock();
  for (Operation *user : llvm::to_vector(op->getUsers()))
    if (user->getBlock() == block && user->hasTrait<OpTrait::Elementwise>() &&
        !isa<ShapedType>(user->getResultTypes().front()))
      sinkScalar(user);
  Operation *first = nullptr;
  for (Operation *user : op->getUsers())
    if (user = block->findAncestorOpInBlock(*user);
        !first || user->isBeforeInBlock(first))
      first = user;
  if (first)
    op->moveBefore(first);
}

/// Makes the turn span just the uses of its slots. A sender may read them after
/// its turn, since no other role writes them.
template <typename EndOp, typename BeginOp>
void fitTurn(BeginOp begin) {
  Block *block = begin->getBlock();
  SmallVector<Operation *> slots(begin->getUsers()), users;
  for (Operation *slot : slots)
    for (Operation *user : slot->getUsers())
      if (isa<ReceiveOp>(*begin) || !isa<AsyncProduct, WgmmaWaitOp>(user))
        users.push_back(block->findAncestorOpInBlock(*user));
  Operation *last = begin;
  if (!users.empty()) {
    llvm::sort(users, std::mem_fn(&Operation::isBeforeInBlock));
    begin->moveBefore(users.front());
    for (Operation *slot : slots)
      slot->moveBefore(users.front());
    last = users.back();
  }
  OpBuilder builder(block, std::next(last->getIterator()));
  EndOp::create(builder, begin.getLoc(), begin.getChannel());
}

struct PlaceWaits : gdn::tilegpu::impl::PlaceWaitsBase<PlaceWaits> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (failed(verifyBuffers(kernel, /*placed=*/false)))
      return signalPassFailure();
    SmallVector<AsyncProduct> products;
    kernel.walk([&](AsyncProduct product) { products.push_back(product); });
    llvm::for_each(products, delayIfCrowded);
    llvm::for_each(products, renewOperand);
    kernel.walk(renewNarrowed);
    kernel.walk([](Block *block) { waitForProducts(*block); });
    SmallVector<Operation *> turns, scalars;
    kernel.walk([&](Operation *op) {
      if (isa<ReadScalarOp>(op))
        scalars.push_back(op);
      if (isa<AcquireOp, ReceiveOp>(op))
        turns.push_back(op);
    });
    llvm::for_each(scalars, sinkScalar);
    for (Operation *op : turns) {
      if (auto acquire = dyn_cast<AcquireOp>(op))
        fitTurn<PublishOp>(acquire);
      else
        fitTurn<ReleaseOp>(cast<ReceiveOp>(op));
    }
  }
};

} // namespace
