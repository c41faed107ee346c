// Spells out the ops on spans and slots, once the determinism verifier has used
// their premises.

#include "gdn/Dialect/Tile/IR/Slots.h"
#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

namespace gdn::tile {
#define GEN_PASS_DEF_EXPANDSPANS
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

Value loadIndex(ImplicitLocOpBuilder &b, Value memory, Value position) {
  return arith::IndexCastOp::create(
      b, b.getIndexType(), memref::LoadOp::create(b, memory, position));
}

void expand(SpanOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value next = arith::AddIOp::create(b, op.getIndex(),
                                     arith::ConstantIndexOp::create(b, 1));
  Value start = loadIndex(b, op.getEdges(), op.getIndex());
  Value end = loadIndex(b, op.getEdges(), next);
  op.replaceAllUsesWith(
      ValueRange{start, arith::SubIOp::create(b, end, start)});
  op.erase();
}

/// Finds the last span whose first slot is not after the given one, by deciding
/// the bits of its number from the highest down.
void expand(FindPieceOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value zero = constant(0), one = constant(1);
  Value size = constant(int64_t(op.getSize()));
  auto getFirstSlot = [&](Value span) -> Value {
    Value start = loadIndex(b, op.getEdges(), span);
    return arith::AddIOp::create(b, arith::DivSIOp::create(b, start, size),
                                 span);
  };

  Value last = arith::SubIOp::create(
      b, memref::DimOp::create(b, op.getEdges(), 0), constant(2));
  Value unusedBits = arith::IndexCastOp::create(
      b, b.getIndexType(),
      math::CountLeadingZerosOp::create(
          b, arith::IndexCastOp::create(b, b.getI64Type(), last)));
  auto search = scf::ForOp::create(
      b, unusedBits, constant(64), one, ValueRange{zero, zero},
      [&](OpBuilder &, Location, Value round, ValueRange best) {
        Value bit = arith::ShLIOp::create(
            b, one, arith::SubIOp::create(b, constant(63), round));
        Value span = arith::MinSIOp::create(
            b, arith::AddIOp::create(b, best[0], bit), last);
        Value slot = getFirstSlot(span);
        Value reached = arith::CmpIOp::create(b, arith::CmpIPredicate::sle,
                                              slot, op.getSlot());
        scf::YieldOp::create(
            b, ValueRange{arith::SelectOp::create(b, reached, span, best[0]),
                          arith::SelectOp::create(b, reached, slot, best[1])});
      });
  Value piece = arith::SubIOp::create(b, op.getSlot(), search.getResult(1));
  op.replaceAllUsesWith(ValueRange{search.getResult(0), piece});
  op.erase();
}

/// How many entries of `list` hold `wanted`, in f32. Every program does this,
/// so no mask is spent on the zeros past the end: they are taken off
/// afterwards.
Value countEntries(ImplicitLocOpBuilder &b, Value list, Value wanted) {
  constexpr int64_t kAtOnce = 256;
  auto tileOf = [&](Type type) { return RankedTensorType::get(kAtOnce, type); };
  auto splat = [&](Value x) -> Value {
    return SplatOp::create(b, tileOf(x.getType()), x);
  };
  auto equal = [&](Value x, Value y) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, x, y);
  };
  Value count = memref::DimOp::create(b, list, 0);
  Value zero = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
  Value ones = splat(arith::ConstantOp::create(b, b.getF32FloatAttr(1)));
  auto addTile = [&](OpBuilder &, Location, Value first, ValueRange sums) {
    Value entries = LoadOp::create(
        b, tileOf(wanted.getType()), list, first, ArrayRef<int64_t>{0},
        Value(arith::SubIOp::create(b, count, first)));
    Value found = equal(entries, splat(wanted));
    Value more = arith::AddFOp::create(b, sums[0], ones);
    scf::YieldOp::create(
        b, Value(arith::SelectOp::create(b, found, more, sums[0])));
  };
  Value begin = arith::ConstantIndexOp::create(b, 0);
  auto loop = scf::ForOp::create(b, begin, count,
                                 arith::ConstantIndexOp::create(b, kAtOnce),
                                 splat(zero), addTile);
  Value total = ReduceOp::create(b, ReduceKind::Add, loop.getResult(0), 0U);

  Value padding =
      arith::AndIOp::create(b, arith::SubIOp::create(b, begin, count),
                            arith::ConstantIndexOp::create(b, kAtOnce - 1));
  Value zeros = arith::SIToFPOp::create(
      b, b.getF32Type(),
      arith::IndexCastOp::create(b, b.getI32Type(), padding));
  Value wantsZero = equal(
      wanted, arith::ConstantOp::create(b, b.getZeroAttr(wanted.getType())));
  return arith::SubFOp::create(
      b, total, arith::SelectOp::create(b, wantsZero, zeros, zero));
}

/// Two programs that shared a row would race, so neither gets it.
void expand(PoolSlotOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value entry = memref::LoadOp::create(b, op.getSlots(), op.getIndex());
  Value slot = arith::IndexCastOp::create(b, b.getIndexType(), entry);
  if (op->hasAttr(kDistinctAttr)) {
    op.replaceAllUsesWith(slot);
    return op.erase();
  }
  Value holders = countEntries(b, op.getSlots(), entry);
  Value isShared =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, holders,
                            arith::ConstantOp::create(b, b.getF32FloatAttr(1)));
  Value isRow = arith::CmpIOp::create(b, arith::CmpIPredicate::sge, slot,
                                      arith::ConstantIndexOp::create(b, 0));
  op.replaceAllUsesWith(Value(
      arith::SelectOp::create(b, arith::AndIOp::create(b, isShared, isRow),
                              arith::ConstantIndexOp::create(b, -2), slot)));
  op.erase();
}

struct ExpandSpans : gdn::tile::impl::ExpandSpansBase<ExpandSpans> {
  void runOnOperation() override {
    getOperation().walk([](SpanOp op) { expand(op); });
    getOperation().walk([](FindPieceOp op) { expand(op); });
    getOperation().walk([](PoolSlotOp op) { expand(op); });
  }
};

} // namespace
