// Overlaps a loop's copies with the work of earlier iterations. With S stages:
//
//   copy iterations 0 to S - 2, a group each
//   for each iteration i:
//     wait until at most S - 2 groups are in flight, which lands i
//     copy iteration i + S - 1 into the slot that i - 1 has read
//     the body, on slot i mod S

#include "gdn/Dialect/TileGpu/IR/TileGpu.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace gdn::tilegpu {
#define GEN_PASS_DEF_PIPELINELOADS
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"
} // namespace gdn::tilegpu

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

class LoopPipeliner {
public:
  LoopPipeliner(scf::ForOp loop, int64_t stages)
      : loop(loop), stages(stages), builder(loop.getLoc(), loop) {
    early.insert(loop.getInductionVar());
    for (Operation &op : *loop.getBody()) {
      if (auto copy = dyn_cast<CopyAsyncOp>(op)) {
        if (ownsBuffer(copy) && !tile::isWritten(copy.getMemory()) &&
            isKnownEarly(copy.getOffsets()) && isKnownEarly(copy.getValid()))
          copies.push_back(copy);
      } else if (op.getNumRegions() == 0 && readsNothingWritten(&op) &&
                 isKnownEarly(op.getOperands())) {
        early.insert_range(op.getResults());
      }
    }
  }

  void run() {
    if (copies.empty())
      return;
    for (CopyAsyncOp copy : copies) {
      auto type = SharedType::get(loop.getContext(),
                                  copy.getBuffer().getType().getTile(), stages);
      rings.push_back(AllocOp::create(builder, copy.getLoc(), type, nullptr));
    }
    for (int64_t ahead = 0; ahead < stages - 1; ++ahead)
      prefetch(loop.getLowerBound(), ahead);

    builder.setInsertionPointToStart(loop.getBody());
    WaitOp::create(builder, stages - 2);
    prefetch(loop.getInductionVar(), stages - 1);
    for (auto [copy, slot] :
         llvm::zip_equal(copies, getSlots(loop.getInductionVar()))) {
      auto buffer = copy.getBuffer().getDefiningOp<AllocOp>();
      copy.erase();
      buffer.replaceAllUsesWith(slot);
      buffer.erase();
    }
  }

private:
  /// Whether the buffer lives for one iteration, and only `copy` fills it.
  static bool ownsBuffer(CopyAsyncOp copy) {
    Value buffer = copy.getBuffer();
    return buffer.getDefiningOp<AllocOp>() &&
           buffer.getParentBlock() == copy->getBlock() &&
           llvm::none_of(buffer.getUsers(), [&](Operation *user) {
             return user != copy &&
                    hasEffect<MemoryEffects::Write>(user, buffer);
           });
  }

  static bool readsNothingWritten(Operation *op) {
    auto load = dyn_cast<memref::LoadOp>(op);
    return load ? !tile::isWritten(load.getMemRef()) : isMemoryEffectFree(op);
  }

  bool isKnownEarly(ValueRange values) {
    return llvm::all_of(values, [&](Value value) {
      return !isa<RankedTensorType>(value.getType()) &&
             (early.contains(value) || loop.isDefinedOutsideOfLoop(value));
    });
  }

  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(builder, value);
  }

  /// The slots of the iteration whose counter is `position`.
  SmallVector<Value> getSlots(Value position) {
    Value done =
        builder.createOrFold<arith::SubIOp>(position, loop.getLowerBound());
    Value slot = builder.createOrFold<arith::RemSIOp>(
        builder.createOrFold<arith::DivSIOp>(done, loop.getStep()),
        constant(stages));
    SmallVector<Value> slots;
    for (auto [copy, ring] : llvm::zip_equal(copies, rings))
      slots.push_back(
          SlotOp::create(builder, copy.getBuffer().getType(), ring, slot));
    return slots;
  }

  /// Computes `value` again, with the counter that `mapping` gives.
  void recompute(Value value, IRMapping &mapping) {
    if (mapping.contains(value) || loop.isDefinedOutsideOfLoop(value))
      return;
    for (Value operand : value.getDefiningOp()->getOperands())
      recompute(operand, mapping);
    builder.clone(*value.getDefiningOp(), mapping);
  }

  /// Starts the copies of a later iteration, if there is one. The group is
  /// closed in any case, so that the wait's count holds.
  void prefetch(Value from, int64_t ahead) {
    Value position = builder.createOrFold<arith::AddIOp>(
        from,
        builder.createOrFold<arith::MulIOp>(loop.getStep(), constant(ahead)));
    auto exists = scf::IfOp::create(
        builder, arith::CmpIOp::create(builder, arith::CmpIPredicate::slt,
                                       position, loop.getUpperBound()));
    builder.setInsertionPointToStart(exists.thenBlock());
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), position);
    for (auto [copy, slot] : llvm::zip_equal(copies, getSlots(position))) {
      mapping.map(copy.getBuffer(), slot);
      for (Value operand : copy->getOperands())
        recompute(operand, mapping);
      builder.clone(*copy, mapping);
    }
    builder.setInsertionPointAfter(exists);
    CommitOp::create(builder);
  }

  scf::ForOp loop;
  int64_t stages;
  ImplicitLocOpBuilder builder;
  /// Values of the body that follow from the counter alone.
  DenseSet<Value> early;
  SmallVector<CopyAsyncOp> copies;
  SmallVector<Value> rings;
};

struct PipelineLoads : gdn::tilegpu::impl::PipelineLoadsBase<PipelineLoads> {
  void runOnOperation() override {
    int64_t stages = getOperation().getStages();
    if (stages > 1)
      getOperation().walk(
          [&](scf::ForOp loop) { LoopPipeliner(loop, stages).run(); });
  }
};

} // namespace
