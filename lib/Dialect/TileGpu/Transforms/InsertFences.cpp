// wgmma and TMA reach shared memory by a path of their own, which may overtake
// a thread's writes and reads until that thread has passed a fence.

#include "gdn/Dialect/TileGpu/IR/Layouts.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"

namespace gdn::tilegpu {
#define GEN_PASS_DEF_INSERTFENCES
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"
} // namespace gdn::tilegpu

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

/// Puts one fence before the first op that could pass a write on to others.
void fenceWrites(Block &block, const DenseSet<AllocOp> &readAsync) {
  bool written = false, copying = false;
  auto fence = [&](Block::iterator before) {
    ImplicitLocOpBuilder builder(block.getParentOp()->getLoc(), &block, before);
    // A bulk load may have used cp.async. If not, this waits for nothing.
    if (std::exchange(copying, false)) {
      CommitOp::create(builder);
      WaitOp::create(builder, 0);
    }
    if (std::exchange(written, false))
      FenceOp::create(builder);
  };
  for (Operation &op : block) {
    if (isa<BarrierOp, PublishOp, scf::YieldOp>(op) || op.getNumRegions() != 0)
      fence(op.getIterator());
    auto write = dyn_cast<WriteOp>(op);
    copying |= isa<BulkLoadOp>(op);
    written |= copying || (isa<WaitOp>(op) && !readAsync.empty()) ||
               (write && readAsync.contains(getAllocation(write.getBuffer())));
  }
  fence(block.end());
}

/// Adds the channels whose slots the threads themselves read within `root`.
void findReadChannels(Operation *root, DenseSet<Value> &channels) {
  root->walk([&](Operation *op) {
    if (isa<AsyncProduct, WgmmaWaitOp, BulkStoreOp>(op))
      return;
    for (Value operand : op->getOperands())
      if (auto slot = operand.getDefiningOp<SlotOp>())
        if (auto turn = slot.getIndex().getDefiningOp<ReceiveOp>())
          channels.insert(turn.getChannel());
  });
}

/// An arrival at an mbarrier does not wait for the reads before it, so TMA
/// could fill the slot again under them.
void fenceReads(Block &block, const DenseSet<Value> &filledAsync) {
  DenseSet<Value> read;
  for (Operation &op : block) {
    auto release = dyn_cast<ReleaseOp>(op);
    bool needsFence = release && read.contains(release.getChannel()) &&
                      filledAsync.contains(release.getChannel());
    if (needsFence) {
      OpBuilder builder(release);
      FenceOp::create(builder, release.getLoc());
    }
    if (needsFence || isa<FenceOp>(op))
      read.clear();
    findReadChannels(&op, read);
  }
}

struct InsertFences : gdn::tilegpu::impl::InsertFencesBase<InsertFences> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (failed(verifyBuffers(kernel, /*placed=*/false)))
      return signalPassFailure();
    DenseSet<AllocOp> readAsync;
    kernel.walk([&](Operation *op) {
      if (isa<AsyncProduct, BulkStoreOp>(op))
        for (Value operand : op->getOperands())
          if (isa<SharedType>(operand.getType()))
            readAsync.insert(getAllocation(operand));
    });
    DenseSet<Value> filledAsync;
    kernel.walk([&](BulkLoadOp load) {
      if (suitsTensorMap(load))
        filledAsync.insert(load.getChannel());
    });
    kernel.walk([&](Block *block) {
      fenceWrites(*block, readAsync);
      fenceReads(*block, filledAsync);
    });
  }
};

} // namespace
