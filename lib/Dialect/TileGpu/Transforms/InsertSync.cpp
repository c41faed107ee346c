// Derives waits and barriers.

#include "gdn/Dialect/Tile/IR/IdleSpans.h"
#include "gdn/Dialect/TileGpu/IR/TileGpu.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"

namespace gdn::tilegpu {
#define GEN_PASS_DEF_INSERTSYNC
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"
} // namespace gdn::tilegpu

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

/// Waits for the copies of a block that are not pipelined, as late as it can:
/// once for all that have started when the first is needed.
void insertWaits(Block &block) {
  SmallVector<Value> inFlight;
  auto needsLanding = [&](Operation *op) {
    // A store may overwrite what a copy has yet to read.
    auto store = dyn_cast<tile::AccessOpInterface>(op);
    bool needed = llvm::any_of(op->getOperands(), [&](Value operand) {
      return llvm::is_contained(inFlight, operand) &&
             (!store || hasEffect<MemoryEffects::Write>(op, operand));
    });
    return needed ? WalkResult::interrupt() : WalkResult::advance();
  };
  for (Operation &op : block) {
    if (!inFlight.empty() && op.walk(needsLanding).wasInterrupted()) {
      ImplicitLocOpBuilder builder(op.getLoc(), &op);
      CommitOp::create(builder);
      WaitOp::create(builder, 0);
      inFlight.clear();
    }
    auto copy = dyn_cast<CopyAsyncOp>(op);
    if (copy && copy.getBuffer().getDefiningOp<AllocOp>())
      inFlight.append({copy.getBuffer(), copy.getMemory()});
  }
}

/// Whether two shared buffers, or two of the kernel's memrefs, share a byte.
bool overlap(Value a, Value b) {
  auto first = a.getDefiningOp<AllocOp>(), second = b.getDefiningOp<AllocOp>();
  if (!first || !second)
    return a == b;
  auto startsBeforeEnd = [](AllocOp x, AllocOp y) {
    return *x.getOffset() < *y.getOffset() + y.getType().getBytes();
  };
  return startsBeforeEnd(first, second) && startsBeforeEnd(second, first);
}

/// Memory that some thread may have touched since the last barrier.
struct Touched {
  SetVector<Value> read, written;

  bool conflictsWith(const Touched &next) const {
    auto meet = [](const SetVector<Value> &some, const SetVector<Value> &more) {
      return llvm::any_of(some, [&](Value a) {
        return llvm::any_of(more, [&](Value b) { return overlap(a, b); });
      });
    };
    return meet(written, next.read) || meet(written, next.written) ||
           meet(read, next.written);
  }

  /// Returns whether that added anything.
  bool add(const Touched &other) {
    bool grew = read.set_union(other.read);
    return written.set_union(other.written) || grew;
  }
};

/// Stores alone, or atomic adds alone, may be applied in any order.
bool needsOrder(Value memory) {
  return !isOnlyStored(memory) &&
         !llvm::all_of(memory.getUsers(),
                       llvm::IsaPred<tile::AtomicAddOp, memref::DimOp>);
}

/// Then the channel orders all accesses to it. It does not order those of a
/// sender that reads what it wrote.
bool isInChannel(Value buffer) {
  auto slot = buffer.getDefiningOp<SlotOp>();
  Operation *turn = slot ? slot.getIndex().getDefiningOp() : nullptr;
  return isa_and_present<ReceiveOp>(turn) ||
         (isa_and_present<AcquireOp>(turn) &&
          llvm::none_of(slot->getUsers(), llvm::IsaPred<AsyncProduct>));
}

Touched getTouched(Operation *op) {
  Touched touched;
  for (Value operand : op->getOperands()) {
    Value memory;
    if (isa<SharedType>(operand.getType()) && !isInChannel(operand))
      memory = getAllocation(operand);
    else if (isa<MemRefType>(operand.getType()) && needsOrder(operand))
      memory = operand;
    else
      continue;
    if (hasEffect<MemoryEffects::Read>(op, operand))
      touched.read.insert(memory);
    if (hasEffect<MemoryEffects::Write>(op, operand))
      touched.written.insert(memory);
  }
  return touched;
}

Touched insertBarriers(Block &block, Touched touched);

/// For the body of a kernel or of a role, which may go on to another program.
void insertBarriersInProgram(Block &body, tile::KernelOp kernel) {
  Touched left = insertBarriers(body, {});
  if (tile::findArgument(kernel, tile::kIdleAttr) &&
      !(left.read.empty() && left.written.empty())) {
    OpBuilder builder = OpBuilder::atBlockEnd(&body);
    BarrierOp::create(builder, kernel.getLoc());
  }
}

/// Takes what is touched before `block`, and returns what is after it.
Touched insertBarriers(Block &block, Touched touched) {
  auto insertBefore = [&](Operation *op) {
    OpBuilder builder(op);
    BarrierOp::create(builder, op->getLoc());
    touched = {};
  };
  for (Operation &op : block) {
    if (isa<BarrierOp>(op)) {
      touched = {};
    } else if (isa<WaitOp>(op)) {
      // A thread has waited for its own copies only.
      if (op.getNextNode() && !isa<BarrierOp>(op.getNextNode()))
        insertBefore(op.getNextNode());
    } else if (auto role = dyn_cast<RoleOp>(op)) {
      insertBarriersInProgram(*role.getBody(),
                              role->getParentOfType<tile::KernelOp>());
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      while (touched.add(insertBarriers(*loop.getBody(), touched)))
        ;
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      Touched then = insertBarriers(*branch.thenBlock(), touched);
      if (branch.elseBlock())
        touched = insertBarriers(*branch.elseBlock(), touched);
      touched.add(then);
    } else {
      Touched next = getTouched(&op);
      if (touched.conflictsWith(next))
        insertBefore(&op);
      // The barrier after its wait will order a copy before its readers.
      if (!isa<CopyAsyncOp>(op))
        touched.add(next);
    }
  }
  return touched;
}

struct InsertSync : gdn::tilegpu::impl::InsertSyncBase<InsertSync> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (failed(verifyBuffers(kernel, /*placed=*/true)))
      return signalPassFailure();
    kernel.walk([](Block *block) { insertWaits(*block); });
    insertBarriersInProgram(kernel.getBodyRegion().front(), kernel);
  }
};

} // namespace
