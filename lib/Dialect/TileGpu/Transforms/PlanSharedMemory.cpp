// Gives each shared buffer an offset.

#include "gdn/Dialect/TileGpu/IR/TileGpu.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"

namespace gdn::tilegpu {
#define GEN_PASS_DEF_PLANSHAREDMEMORY
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"
} // namespace gdn::tilegpu

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

/// A line of all the banks, which the permutation of rows counts on.
constexpr int64_t kAlignment = 128;
/// TMA and wgmma permute by the address, so their period of eight lines counts.
constexpr int64_t kAsyncAlignment = 1024;
/// Two mbarriers.
constexpr int64_t kChannelSlotBytes = 16;

struct Buffer {
  AllocOp op;
  int64_t bytes;
  /// The first and last op at which it is live, in program order.
  int64_t first = std::numeric_limits<int64_t>::max(), last = 0;
  int64_t offset = 0, alignment = kAlignment;
  /// The intervals of different scopes say nothing of each other.
  Operation *scope = nullptr;

  bool isLiveWith(const Buffer &other) const {
    return scope != other.scope || (other.first <= last && first <= other.last);
  }
};

SmallVector<Buffer> findLiveIntervals(tile::KernelOp kernel) {
  DenseMap<Operation *, int64_t> begins, ends;
  int64_t time = 0;
  kernel.walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      begins[op] = time++;
    ends[op] = time;
  });

  llvm::MapVector<AllocOp, Buffer> buffers;
  kernel.walk([&](Operation *op) {
    if (auto alloc = dyn_cast<AllocOp>(op))
      buffers[alloc] = {alloc, alloc.getType().getBytes()};
    for (Value operand : op->getOperands()) {
      if (!isa<SharedType>(operand.getType()))
        continue;
      // A use inside a loop keeps an outer buffer live through the whole loop.
      Buffer &buffer = buffers[getAllocation(operand)];
      Operation *user = buffer.op->getBlock()->findAncestorOpInBlock(*op);
      buffer.first = std::min(buffer.first, begins[user]);
      buffer.last = std::max(buffer.last, ends[user] - 1);
      // A ring that roles share is a scope of its own.
      if (auto role = op->getParentOfType<RoleOp>())
        buffer.scope = role->isAncestor(buffer.op) ? role.getOperation()
                                                   : buffer.op.getOperation();
      if (isa<AsyncProduct, BulkLoadOp, BulkStoreOp>(op))
        buffer.alignment = kAsyncAlignment;
    }
  });
  return llvm::to_vector(llvm::make_second_range(buffers));
}

/// Places the largest first, and returns the bytes that all need.
int64_t place(MutableArrayRef<Buffer> buffers) {
  llvm::sort(buffers, [](const Buffer &a, const Buffer &b) {
    return std::pair(b.bytes, a.first) < std::pair(a.bytes, b.first);
  });
  int64_t total = 0;
  SmallVector<const Buffer *> byOffset;
  for (Buffer &buffer : buffers) {
    for (const Buffer *other : byOffset)
      if (buffer.isLiveWith(*other) &&
          other->offset < buffer.offset + buffer.bytes)
        buffer.offset = std::max<int64_t>(
            buffer.offset, int64_t(llvm::alignTo(other->offset + other->bytes,
                                                 buffer.alignment)));
    byOffset.insert(llvm::partition_point(byOffset,
                                          [&](const Buffer *other) {
                                            return other->offset <
                                                   buffer.offset;
                                          }),
                    &buffer);
    total = std::max(total, buffer.offset + buffer.bytes);
  }
  return total;
}

/// Takes a slot from the channel that can best spare one, if any has two: one
/// whose matrix only waits to be stored, or else that with most slots and
/// bytes.
bool shrinkChannel(tile::KernelOp kernel) {
  AcquireOp best;
  std::tuple<bool, bool, int64_t, int64_t> bestRank;
  kernel.walk([&](AcquireOp turn) {
    int64_t slots = turn.getChannel().getDefiningOp<ChannelOp>().getSlots();
    int64_t bytes = 0;
    bool hasMatrix = false, isStored = false;
    for (Operation *user : turn->getUsers())
      if (auto slot = dyn_cast<SlotOp>(user)) {
        hasMatrix |= slot.getType().getTile().getRank() == 2;
        bytes += slot.getType().getBytes();
        for (Operation *other : slot.getRing().getUsers())
          isStored |=
              llvm::any_of(other->getUsers(), llvm::IsaPred<BulkStoreOp>);
      }
    std::tuple rank(hasMatrix, isStored, slots, bytes);
    if (slots > 1 && rank > bestRank) {
      best = turn;
      bestRank = rank;
    }
  });
  if (!best)
    return false;
  auto channel = best.getChannel().getDefiningOp<ChannelOp>();
  channel.setSlots(channel.getSlots() - 1);
  for (Operation *user : best->getUsers())
    if (auto slot = dyn_cast<SlotOp>(user))
      slot.getRing().setType(SharedType::get(
          kernel.getContext(), slot.getType().getTile(), channel.getSlots()));
  return true;
}

/// Gives buffers and then channels their offsets, and returns the total.
int64_t assignOffsets(tile::KernelOp kernel) {
  SmallVector<Buffer> buffers = findLiveIntervals(kernel);
  int64_t total = place(buffers);
  for (Buffer &buffer : buffers)
    buffer.op.setOffset(buffer.offset);
  for (ChannelOp channel : kernel.getOps<ChannelOp>()) {
    channel.setOffset(total);
    total += channel.getSlots() * kChannelSlotBytes;
  }
  return total;
}

struct PlanSharedMemory
    : gdn::tilegpu::impl::PlanSharedMemoryBase<PlanSharedMemory> {
  using Base::Base;

  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (failed(verifyBuffers(kernel, /*placed=*/false)))
      return signalPassFailure();
    int64_t total = assignOffsets(kernel);
    while (total > limit && shrinkChannel(kernel))
      total = assignOffsets(kernel);
    if (total > limit) {
      emitError(kernel.getLoc(), "kernel '")
          << kernel.getSymName() << "' needs " << total
          << " bytes of shared memory, but the target gives a block "
          << limit.getValue() << "; use smaller tiles or fewer stages";
      return signalPassFailure();
    }
    kernel->setAttr(kSharedBytesAttr, Builder(kernel).getI64IntegerAttr(total));
  }
};

} // namespace
