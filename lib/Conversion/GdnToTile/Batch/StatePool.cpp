#include "Batch/StatePool.h"

#include "gdn/Dialect/Tile/IR/Slots.h"

#include <cmath>

using namespace mlir;

namespace gdn::build {

static constexpr int64_t kPaddingSlot = -1;

StatePool::StatePool(Host &host, const Sequences &sequences, Value pool,
                     Value slots, Value positions)
    : sequences(sequences), slots(host.get(slots)),
      positions(host.get(positions)) {
  for (Value list : {slots, positions})
    if (list)
      host.require(tile::Relation::Equal, host.getSize(list, 0),
                   sequences.getCount(),
                   host.getName(list) + " needs one entry for each sequence");
  if (slots) {
    size = host.getSize(pool, 0);
    tile::RequireSlotsOp::create(host.getBuilder(), this->slots.getValue(),
                                 size.getValue());
  } else {
    sequences.requireOneEach(pool);
  }
  if (positions)
    tile::RequireNonnegativeOp::create(host.getBuilder(),
                                       this->positions.getValue());
}

void StatePool::dispatch(const Sequence &sequence,
                         function_ref<void(Index)> real,
                         function_ref<void(Scalar)> padding) const {
  Builder &builder = sequence.number.getBuilder();
  auto findState = [&] {
    Index slot = sequence.number;
    Scalar good;
    if (slots) {
      slot = {builder, tile::PoolSlotOp::create(builder, slots.getValue(),
                                                sequence.number.getValue())};
      good = (0 <= slot) & (slot < size);
    }
    if (Index position = getPosition(sequence))
      good = good ? good & (0 <= position) : 0 <= position;
    if (!good)
      return real(slot);

    auto refuse = [&] {
      Scalar zero = filled(builder, {}, builder.getF32Type(), 0.0);
      padding(select(equal(slot, kPaddingSlot), zero, double(NAN)));
    };
    when(good, [&] { real(slot); }, refuse);
  };
  sequences.dispatch(sequence, findState, padding);
}

Index StatePool::getCheckedSlot(Index number) const {
  Builder &builder = number.getBuilder();
  auto op =
      tile::PoolSlotOp::create(builder, slots.getValue(), number.getValue());
  op->setAttr(tile::kDistinctAttr, builder.getUnitAttr());
  return {builder, op};
}

Index StatePool::getPosition(const Sequence &sequence) const {
  if (!positions)
    return {};
  return load(positions, {sequence.number})
      .to(positions.getBuilder().getIndexType());
}

} // namespace gdn::build
