// The plan-scratch pass: live intervals and first fit.

#include "Fusion.h"
#include "Scratch.h"

#include "gdn/Conversion/TileToVector/Passes.h"

namespace gdn::cpu {
#define GEN_PASS_DEF_PLANSCRATCHPASS
#include "gdn/Conversion/TileToVector/Passes.h.inc"
} // namespace gdn::cpu

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

namespace {

/// Steps of the kernel's text, both ends included.
struct Interval {
  int64_t first, last;

  bool overlaps(Interval other) const {
    return first <= other.last && other.first <= last;
  }
};

struct Buffer {
  Interval live;
  int64_t bytes;
  int64_t offset = 0;
};

class Planner {
public:
  explicit Planner(tile::KernelOp kernel) : kernel(kernel), fusion(kernel) {}

  void run() {
    number(kernel);
    kernel.walk<WalkOrder::PreOrder>([&](Operation *op) { addBuffers(op); });
    int64_t bytes = place();
    kernel.walk([&](Operation *op) { record(op); });
    kernel->setAttr(kScratchBytesAttr,
                    Builder(kernel).getI64IntegerAttr(bytes));
  }

private:
  void number(Operation *op) {
    int64_t first = clock++;
    for (Region &region : op->getRegions())
      for (Operation &nested : region.getOps())
        number(&nested);
    steps[op] = {first, clock - 1};
  }

  /// A read inside a loop may come again, so it lasts until that loop ends.
  Interval getLiveInterval(OpResult tile) const {
    Interval live = steps.at(tile.getOwner());
    for (Operation *reader : fusion.getReaders(tile)) {
      Operation *outer = tile.getParentBlock()->findAncestorOpInBlock(*reader);
      Interval read = steps.at(outer);
      live.last = std::max(live.last, outer == reader ? read.first : read.last);
    }
    return live;
  }

  /// Whether `op` reads each element of `old` only to compute the same element
  /// of its result.
  bool readsInStep(Operation *op, Value old) const {
    auto dot = dyn_cast<tile::DotOp>(op);
    if (!dot)
      return op->hasTrait<OpTrait::Elementwise>();
    auto transpose = dot.getLhs().getDefiningOp<tile::TransposeOp>();
    return dot.getLhs() != old && dot.getRhs() != old &&
           !(transpose && transpose.getInput() == old);
  }

  /// Whether `next` can be computed into the buffer of the loop argument `old`.
  bool canOverwrite(BlockArgument old, Value next) const {
    Operation *writer = next.getDefiningOp();
    if (!writer || writer->getBlock() != old.getOwner() ||
        isa<scf::ForOp>(writer) || bufferOf.contains(next))
      return false;
    return llvm::all_of(fusion.getReaders(old), [&](Operation *reader) {
      return reader == writer ? readsInStep(writer, old)
                              : steps.at(reader).first < steps.at(writer).first;
    });
  }

  /// Whether `loop` can carry a value in the buffer of its first one.
  bool canTakeOver(scf::ForOp loop, Value first) const {
    return bufferOf.contains(first) && first.hasOneUse() &&
           first.getParentBlock() == loop->getBlock();
  }

  /// The result of the loop around `loop` that carries the same value as
  /// `tile`, if nothing reads the old value once `loop` has started. Otherwise
  /// null.
  Value findOuterResult(scf::ForOp loop, OpResult tile) const {
    auto outer = dyn_cast<scf::ForOp>(loop->getParentOp());
    Value first = loop.getInitArgs()[tile.getResultNumber()];
    auto isEarlier = [&](Operation *reader) {
      return steps.at(reader).first <= steps.at(loop).first;
    };
    if (!outer || loop.getNumResults() != 1 ||
        !llvm::all_of(fusion.getReaders(first), isEarlier))
      return nullptr;
    for (auto [old, next, result] :
         llvm::zip(outer.getRegionIterArgs(), outer.getYieldedValues(),
                   outer.getResults()))
      if (old == first && next == tile)
        return result;
    return nullptr;
  }

  void addBuffers(Operation *op) {
    if (fusion.isFused(op))
      return;
    for (OpResult tile : llvm::make_filter_range(op->getResults(), isTile)) {
      if (bufferOf.contains(tile))
        continue;
      auto loop = dyn_cast<scf::ForOp>(op);
      unsigned index = tile.getResultNumber();
      Interval live = getLiveInterval(tile);
      size_t buffer = buffers.size();
      if (Value outer = loop ? findOuterResult(loop, tile) : nullptr) {
        buffer = bufferOf.at(outer);
      } else if (loop && canTakeOver(loop, loop.getInitArgs()[index])) {
        buffer = bufferOf.at(loop.getInitArgs()[index]);
        buffers[buffer].live.last = live.last;
      } else {
        buffers.push_back({live, getBufferBytes(tile.getType())});
      }
      bufferOf[tile] = buffer;
      if (loop && canOverwrite(loop.getRegionIterArg(index),
                               loop.getYieldedValues()[index]))
        bufferOf[loop.getYieldedValues()[index]] = buffer;
    }
  }

  /// Gives each buffer the lowest free offset, which keeps the kernel in few
  /// cache lines. Returns the bytes used.
  int64_t place() {
    int64_t total = 0;
    SmallVector<const Buffer *> byOffset;
    for (Buffer &buffer : buffers) {
      for (const Buffer *other : byOffset)
        if (other->live.overlaps(buffer.live) &&
            other->offset < buffer.offset + buffer.bytes)
          buffer.offset = std::max(buffer.offset, other->offset + other->bytes);
      byOffset.insert(llvm::partition_point(byOffset,
                                            [&](const Buffer *other) {
                                              return other->offset <=
                                                     buffer.offset;
                                            }),
                      &buffer);
      total = std::max(total, buffer.offset + buffer.bytes);
    }
    return total;
  }

  void record(Operation *op) const {
    op->removeAttr(kScratchAttr);
    if (fusion.isFused(op) || llvm::none_of(op->getResults(), isTile))
      return;
    SmallVector<int64_t> offsets;
    for (Value result : op->getResults())
      offsets.push_back(isTile(result) ? buffers[bufferOf.at(result)].offset
                                       : kNotStored);
    op->setAttr(kScratchAttr, Builder(op).getDenseI64ArrayAttr(offsets));
  }

  tile::KernelOp kernel;
  Fusion fusion;
  int64_t clock = 0;
  /// From an op to the last op nested in it.
  DenseMap<Operation *, Interval> steps;
  SmallVector<Buffer> buffers;
  DenseMap<Value, size_t> bufferOf;
};

struct PlanScratch : cpu::impl::PlanScratchPassBase<PlanScratch> {
  void runOnOperation() override {
    for (auto kernel : getOperation().getOps<tile::KernelOp>()) {
      SmallVector<tile::LoadOp> loads;
      kernel.walk([&](tile::LoadOp load) { loads.push_back(load); });
      for (tile::LoadOp load : loads)
        if (arith::ExtFOp widening = getWidening(load))
          widening->moveAfter(load);
      Planner(kernel).run();
    }
  }
};

} // namespace
