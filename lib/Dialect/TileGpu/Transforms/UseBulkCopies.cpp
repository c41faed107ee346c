// Keeps matrices that a role only passes on out of its registers.

#include "gdn/Dialect/TileGpu/IR/TileGpu.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"

namespace gdn::tilegpu {
#define GEN_PASS_DEF_USEBULKCOPIES
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"
} // namespace gdn::tilegpu

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

/// The op of this kind that began the turn at `buffer`, if there is one.
template <typename BeginOp>
BeginOp getTurn(Value buffer) {
  auto slot = buffer.getDefiningOp<SlotOp>();
  return slot ? slot.getIndex().getDefiningOp<BeginOp>() : nullptr;
}

void fuseWithLoad(WriteOp write) {
  auto load = write.getTile().getDefiningOp<tile::LoadOp>();
  auto turn = getTurn<AcquireOp>(write.getBuffer());
  if (!load || !turn || load.getType().getRank() != 2 ||
      tile::isWritten(load.getMemory()))
    return;
  OpBuilder builder(write);
  BulkLoadOp::create(builder, load.getLoc(), load.getMemory(),
                     load.getOffsets(), load.getAlong(), load.getValid(),
                     write.getBuffer(), turn.getChannel());
  write.erase();
  if (load->use_empty())
    load.erase();
}

void fuseWithStore(tile::StoreOp store) {
  auto read = store.getTile().getDefiningOp<ReadOp>();
  if (!read || !getTurn<ReceiveOp>(read.getBuffer()) ||
      read.getType().getRank() != 2 || !isOnlyStored(store.getMemory()))
    return;
  OpBuilder builder(store);
  BulkStoreOp::create(builder, store.getLoc(), read.getBuffer(),
                      store.getMemory(), store.getOffsets(), store.getAlong(),
                      store.getValid());
  store.erase();
  if (read->use_empty())
    read.erase();
}

struct UseBulkCopies : gdn::tilegpu::impl::UseBulkCopiesBase<UseBulkCopies> {
  void runOnOperation() override {
    getOperation().walk(fuseWithLoad);
    getOperation().walk(fuseWithStore);
  }
};

} // namespace
