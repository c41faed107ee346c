#include "Batch/WorkOrder.h"

#include "gdn/Dialect/Tile/IR/Slots.h"

using namespace mlir;

namespace gdn::build {

WorkOrder::WorkOrder(Host &host, Index count)
    : count(count),
      items(host.allocate({count}, host.getBuilder().getI64Type())) {}

/// An item's turn is the number of larger keys. Tiles are reduced in f32 only,
/// so an integer goes there as the low bits of 2^23.
void WorkOrder::sort(Index first, Index end,
                     function_ref<Tile(const Range &)> loadTokens) const {
  constexpr int64_t kAtOnce = 16, kTokenBits = 6, kMostWork = 1 << 22;
  constexpr int64_t kBitsOfBase = 0x4b000000;
  constexpr double kBase = 0x1p23;
  Builder &builder = first.getBuilder();
  Type i32 = builder.getI32Type(), f32 = builder.getF32Type();
  auto toInteger = [&](Tile x) { return x.as(i32) & (kWindow - 1); };
  Index busy = min(max(end - first, 0), kWindow);
  auto getKeys = [&](Index from, int64_t size) {
    Tile tokens = loadTokens({first + from, size, busy - from});
    Tile work = min(max(tokens, 0) >> kTokenBits, kMostWork).to(i32);
    return work * kWindow - (iota(builder, size) + from.to(i32));
  };

  Tile turns = iota(builder, kWindow);
  Tile all = getKeys(index(builder, 0), kWindow);
  auto place = [&](Index from, Tiles found) -> Tiles {
    Tile larger = rows(getKeys(from, kAtOnce), kWindow) < columns(all, kAtOnce);
    Tile ranks = toInteger(
        sum(select(larger, filled(builder, {}, f32, 1.0), 0.0)) + kBase);
    Tile places = (iota(builder, kAtOnce) + from.to(i32) + kBitsOfBase).as(f32);
    Tile isTurn = equal(rows(turns, kAtOnce), columns(ranks, kWindow));
    return {
        max(found[0], maximum(select(isTurn, columns(places, kWindow), 0.0)))};
  };
  Tile found =
      loop(busy, kAtOnce, filled(builder, kWindow, f32, 0.0), place)[0];
  Type i64 = items.getElementType();
  Tile places = select(turns < busy.to(i32), toInteger(found), turns);
  store(places.to(i64) + first.to(i64), items,
        {Range{first, kWindow, count - first}});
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
