#include "WorkOrder.h"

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

WorkOrder::WorkOrder(Host &host, Index count,
                     function_ref<Index(Index)> getTokens) {
  Type i32 = host.getBuilder().getI32Type();
  Memory keys = host.allocate({count}, i32);
  items = host.allocate({count}, host.getBuilder().getI64Type());

  host.launch({.name = "measure_work"}, {count}, [&] {
    Index item = host.getProgramId(0);
    // At least 1, since the rest of the last window reads as zero.
    Index work =
        min(getTokens(item) / kTokensPerStep + 1, (1 << kWorkBits) - 1);
    Index key = work * kWindow + (kWindow - 1 - item % kWindow);
    store(key.to(i32), keys, {Range{item, tile::kSizeMultiple, 1}});
  });
  host.launch({.name = "order_work"}, {count}, [&] {
    Index turn = host.getProgramId(0), first = turn / kWindow * kWindow;
    Scalar key = findKey(load(keys, {Range{first, kWindow, count - first}}),
                         (turn - first).to(i32));
    Index place = (key & (kWindow - 1)).to(turn.getElementType());
    store((first + (kWindow - 1 - place)).to(items.getElementType()), items,
          {Range{turn, tile::kSizeMultiple, 1}});
  });
}

void WorkOrder::take(Index turn, function_ref<void(Index)> body) const {
  if (!items)
    return body(turn);
  Builder &builder = turn.getBuilder();
  Index item(builder, tile::PoolSlotOp::create(builder, items.getValue(),
                                               turn.getValue()));
  // No item is negative, but a slot's premise speaks only of the others.
  when(0 <= item, [&] { body(item); });
}

} // namespace gdn::build
