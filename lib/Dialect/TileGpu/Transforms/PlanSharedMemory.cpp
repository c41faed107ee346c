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

struct Buffer {
  AllocOp op;
  int64_t bytes;
  /// The first and last op at which it is live, in program order.
  int64_t first = std::numeric_limits<int64_t>::max(), last = 0;
  int64_t offset = 0;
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
      if (other->first <= buffer.last && buffer.first <= other->last &&
          other->offset < buffer.offset + buffer.bytes)
        buffer.offset = std::max<int64_t>(
            buffer.offset,
            int64_t(llvm::alignTo(other->offset + other->bytes, kAlignment)));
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

struct PlanSharedMemory
    : gdn::tilegpu::impl::PlanSharedMemoryBase<PlanSharedMemory> {
  using Base::Base;

  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (failed(verifyBuffers(kernel, /*placed=*/false)))
      return signalPassFailure();
    SmallVector<Buffer> buffers = findLiveIntervals(kernel);
    int64_t total = place(buffers);
    if (total > limit) {
      emitError(kernel.getLoc(), "kernel '")
          << kernel.getSymName() << "' needs " << total
          << " bytes of shared memory, but the target gives a block "
          << limit.getValue() << "; use smaller tiles or fewer stages";
      return signalPassFailure();
    }
    for (Buffer &buffer : buffers)
      buffer.op.setOffset(buffer.offset);
    kernel->setAttr(kSharedBytesAttr, Builder(kernel).getI64IntegerAttr(total));
  }
};

} // namespace
