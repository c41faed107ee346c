// Loops that stream rows through elementwise ops, such as a convolution's.
//
// Op by op, every row would pass through scratch, and loads would not overlap
// with arithmetic. But no column of such a loop depends on another, so an
// iteration can be one pass over the columns, with all its tiles in registers.
// That pass is written for the common case alone, and the ragged iterations
// still go op by op. Both give the same bits.

#include "KernelLowering.h"

#include <numeric>

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// The registers of one step. Four chains side by side hide their latency, and
/// each store ends one.
static int64_t countRegisters(ArrayRef<Operation *> ops) {
  int64_t stores = llvm::count_if(ops, llvm::IsaPred<tile::StoreOp>);
  return stores < 2 ? 4 : stores < 4 ? 2 : 1;
}

static bool touchesTiles(Operation *op) {
  return op
      ->walk([](Operation *nested) {
        return llvm::any_of(nested->getOperands(), isTile) ||
                       llvm::any_of(nested->getResults(), isTile)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Whether `op` keeps the columns of a vector of `size` apart. Stores change
/// their order, so the kernel must not read what they write.
static bool isColumnwise(Operation *op, int64_t size) {
  auto fits = [&](Value tile) { return getShape(tile) == ArrayRef(size); };
  if (auto store = dyn_cast<tile::StoreOp>(op))
    return fits(store.getTile()) &&
           llvm::all_of(store.getMemory().getUsers(),
                        llvm::IsaPred<tile::StoreOp, memref::DimOp>);
  return (op->hasTrait<OpTrait::Elementwise>() ||
          isa<arith::ConstantOp, tile::SplatOp, tile::IotaOp, tile::LoadOp>(
              op)) &&
         fits(op->getResult(0));
}

int64_t KernelLowering::getStreamWidth(scf::ForOp loop) {
  auto carried = llvm::filter_to_vector(loop.getResults(), isTile);
  if (carried.empty() || loop.getOps<tile::LoadOp>().empty())
    return 0;
  int64_t size = getShape(carried.front()).back();
  auto fits = [&](Value tile) { return getShape(tile) == ArrayRef(size); };
  auto streams = [&](Operation &op) {
    return !touchesTiles(&op) || isColumnwise(&op, size);
  };
  return llvm::all_of(carried, fits) &&
                 llvm::all_of(loop.getBody()->without_terminator(), streams)
             ? size
             : 0;
}

/// The scalar that picks one of two whole tiles, if that is what `op` does.
static Value getGuard(Operation *op) {
  auto select = dyn_cast<arith::SelectOp>(op);
  return select && !isTile(select.getCondition()) ? select.getCondition()
                                                  : nullptr;
}

/// Every access is whole and contiguous, and every guard holds.
Value KernelLowering::isCommonCase(ArrayRef<Operation *> ops) {
  Value common = arith::ConstantIntOp::create(emit, 1, /*width=*/1);
  auto require = [&](Value condition) {
    common = emit.createOrFold<arith::AndIOp>(condition, common);
  };
  for (Operation *op : ops) {
    if (Value guard = getGuard(op))
      require(scalars.lookup(guard));
    if (auto access = dyn_cast<tile::AccessOpInterface>(op)) {
      require(isWhole(access));
      const Values &strides = memories.at(access.getMemory()).strides;
      require(emit.equal(strides[access.getAlong().back()], 1));
    }
  }
  return common;
}

void KernelLowering::emitStreamPass(scf::ForOp loop, ArrayRef<Operation *> ops,
                                    int64_t width) {
  int64_t step = std::gcd(width, countRegisters(ops) * lanes);
  emit.loop(0, width, step, [&](Value column) {
    Position at{.column = column};
    Computed computed;
    auto get = [&](Value tile) { return read(tile, at, step, computed); };

    // A carried tile is written as soon as it and the old one have both been
    // read, which frees its registers.
    SmallVector<BlockArgument> unwritten = llvm::filter_to_vector(
        loop.getRegionIterArgs(), [](Value old) { return isTile(old); });
    auto getNext = [&](BlockArgument old) {
      return loop.getTiedLoopYieldedValue(old)->get();
    };
    auto writeCarried = [&] {
      llvm::erase_if(unwritten, [&](BlockArgument old) {
        Value next = computed.lookup(getNext(old));
        if (!next || !computed.contains(old))
          return false;
        emit.store(next, buffers.at(old), at);
        return true;
      });
    };

    for (Operation *op : ops) {
      emit.setLoc(op->getLoc());
      Value result;
      if (auto store = dyn_cast<tile::StoreOp>(op)) {
        emitPrefetches(store, store.getTile(), at, {1, step});
        storeVector(store, column, get(store.getTile()));
        continue;
      }
      if (auto load = dyn_cast<tile::LoadOp>(op))
        result = loadVector(load, column, step);
      else if (getGuard(op))
        result = get(cast<arith::SelectOp>(op).getTrueValue());
      else
        result = compute(op, at, step, computed);
      computed[op->getResult(0)] = result;
      writeCarried();
    }
    for (BlockArgument old : unwritten) {
      get(old);
      get(getNext(old));
    }
    writeCarried();
  });
}

void KernelLowering::lowerStream(scf::ForOp loop, int64_t width) {
  // No scalar comes from a tile, so they can all go first.
  SmallVector<Operation *> ops;
  for (Operation &op : loop.getBody()->without_terminator()) {
    if (touchesTiles(&op))
      ops.push_back(&op);
    else
      lowerOp(&op);
  }
  emit.branch(
      isCommonCase(ops), [&] { emitStreamPass(loop, ops, width); },
      [&] {
        for (Operation *op : ops)
          lowerOp(op);
        copyYieldedTiles(*loop.getBody());
      });
}
