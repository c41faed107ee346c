#include "Batch/WorkOrder.h"

#include "gdn/Dialect/Tile/IR/Slots.h"

using namespace mlir;

namespace gdn::build {

/// Items are sorted within windows, so that the cost is linear in their number.
/// A key holds an item's work, and below that its place in its window.
static constexpr int64_t kPlaceBits = 10, kWindow = 1 << kPlaceBits;
static constexpr int64_t kWorkBits = 14, kTokensPerStep = 64;

/// The key that has just `rank` larger ones, by its bits from the highest down.
static Scalar findKey(Tile keys, Scalar rank) {
  Builder &builder = keys.getBuilder();
  Type i32 = builder.getI32Type(), f32 = builder.getF32Type();
  constexpr int64_t kBits = kWorkBits + kPlaceBits;
  Scalar wanted(builder,
                arith::SIToFPOp::create(builder, f32, rank.getValue()));
  auto decide = [&](Index round, Tiles key) -> Tiles {
    Scalar trial = key[0] | (int64_t(1) << (kBits - 1)) >> round.to(i32);
    Scalar count =
        sum(select(trial <= keys, filled(builder, {}, f32, 1.0), 0.0));
    return {select(wanted < count, trial, key[0])};
  };
  return loop(index(builder, kBits), 1, filled(builder, {}, i32, 0), decide)[0];
}

WorkOrder::WorkOrder(Host &host, const Sequences &sequences, int64_t size,
                     bool evenIfEmpty, function_ref<Index(Index)> getTokens) {
  Index count =
      size == 0 ? sequences.getSpanCount() : sequences.getSlotCount(size);
  IdleSpans idle = evenIfEmpty ? IdleSpans() : sequences.getIdleSpans(size, 1);
  auto launch = [&](StringRef name, function_ref<void(Index)> body) {
    host.launch(
        {.name = name}, {1, 1, count}, [&] { body(host.getProgramId(2)); },
        idle);
  };
  Type i32 = host.getBuilder().getI32Type();
  Memory keys = host.allocate({count}, i32);
  items = host.allocate({count}, host.getBuilder().getI64Type());

  launch("measure_work", [&](Index item) {
    // At least 1, since the rest of the last window reads as zero.
    Index work =
        min(getTokens(item) / kTokensPerStep + 1, (1 << kWorkBits) - 1);
    Index key = work * kWindow + (kWindow - 1 - item % kWindow);
    store(key.to(i32), keys, {Range{item, tile::kSizeMultiple, 1}});
  });
  launch("order_work", [&](Index turn) {
    auto put = [&](Index item) {
      store(item.to(items.getElementType()), items,
            {Range{turn, tile::kSizeMultiple, 1}});
    };
    Index end = sequences.getEndOfSlots(size), first = turn / kWindow * kWindow;
    auto sort = [&] {
      Scalar key = findKey(load(keys, {Range{first, kWindow, end - first}}),
                           (turn - first).to(i32));
      Index place = (key & (kWindow - 1)).to(turn.getElementType());
      put(first + (kWindow - 1 - place));
    };
    when(turn < end, sort, [&] { put(turn); });
  });
}

void WorkOrder::take(Index turn, function_ref<void(Index)> body) const {
  if (!items)
    return body(turn);
  Builder &builder = turn.getBuilder();
  auto slot =
      tile::PoolSlotOp::create(builder, items.getValue(), turn.getValue());
  slot->setAttr(tile::kDistinctAttr, builder.getUnitAttr());
  Index item(builder, slot);
  // No item is negative, but a slot's premise speaks only of the others.
  when(0 <= item, [&] { body(item); });
}

} // namespace gdn::build
