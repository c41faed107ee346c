#include "DeltaRule/Slots.h"

#include <numeric>

using namespace mlir;

namespace gdn::build {

static Memory viewField(Memory pool, const SlotLayout::Field &field) {
  Builder &builder = pool.getBuilder();
  SmallVector<int64_t> shape{pool.getShape()[0]};
  SmallVector<int64_t> strides{ShapedType::kDynamic};
  for (auto [dim, size] : llvm::enumerate(field.shape)) {
    shape.push_back(size);
    strides.push_back(
        llvm::product_of(ArrayRef(field.shape).drop_front(dim + 1)));
  }
  auto type =
      MemRefType::get(shape, field.element,
                      StridedLayoutAttr::get(builder.getContext(), 0, strides));
  return {builder,
          tile::FieldOp::create(builder, type, pool.getValue(), field.offset)};
}

Slots::Slots(const DeltaRuleInputs &inputs, ExtendDeltaRuleOp op)
    : inputs(inputs), layout(op), rollback(op.getRollback()) {
  Host &host = inputs.host;
  Memory pool = host.get(op.getPool());
  host.require(tile::Relation::Equal, host.getSize(op.getPool(), 1),
               layout.bytes,
               host.getName(op.getPool()) + " needs the bytes of a slot");
  host.require(tile::Relation::Equal, host.getSize(op.getPositions(), 0),
               inputs.sequences.getCount(),
               host.getName(op.getPositions()) +
                   " needs one entry for each sequence");
  tile::RequirePositionsOp::create(
      host.getBuilder(), host.get(op.getPositions()).getValue(),
      host.get(op.getSlots()).getValue(), pool.getValue(), layout.stamp);
  headers = viewField(pool, layout.headers);
  states = viewField(pool, layout.states);
  keys = viewField(pool, layout.keys);
  surprises = viewField(pool, layout.surprises);
  gates = viewField(pool, layout.gates);
  betas = viewField(pool, layout.betas);
  host.declareOwnLength(headers);
  host.declareOwnLength(host.get(op.getPositions()));
}

int64_t Slots::getBandSize() const {
  int64_t slice = inputs.schedule.getSlice();
  return inputs.family.hasWarps ? std::gcd(slice, 64) : slice;
}

Band Slots::getBand(const Range &slice, Index first) const {
  int64_t size = getBandSize();
  if (size == slice.size)
    return {index(first.getBuilder(), 0), slice};
  bool isWhole = inputs.op.getValueSize() % slice.size == 0;
  return {first,
          {slice.offset + first, size,
           isWhole ? size : Operand(slice.valid - first)}};
}

SlotPart::SlotPart(const Slots &slots, Index slot, Index head,
                   Index sliceNumber)
    : slots(slots), slot(slot), head(head), sliceNumber(sliceNumber) {}

Tile listOf(ArrayRef<Index> entries, Type type) {
  Builder &builder = entries.front().getBuilder();
  Tile place = iota(builder, tile::kSizeMultiple);
  Tile list = filled(builder, tile::kSizeMultiple, type, 0);
  for (auto [number, entry] : llvm::enumerate(entries))
    list = select(equal(place, int64_t(number)), entry.to(type), list);
  return list;
}

std::pair<Scalar, Index> SlotPart::reach(Index first, Index done) const {
  Index position = first + done;
  // A call starts below 2^31, so it ends within the range of unsigned entries.
  auto get = [&](SlotLayout::Entry entry) {
    return load(slots.headers, {slot, head, sliceNumber, int64_t(entry)})
               .to(position.getElementType()) &
           int64_t(UINT32_MAX);
  };
  Index least = get(SlotLayout::Least), most = get(SlotLayout::Most);
  // Whatever the slot holds, the rows stay within it.
  Scalar isSound = equal(get(SlotLayout::Stamp), int64_t(slots.layout.stamp)) &
                   (first <= int64_t(INT32_MAX)) &
                   (most <= least + slots.rollback);
  Scalar isFresh = equal(position, 0);
  return {isFresh | (isSound & (least <= position) & (position <= most)),
          select(isFresh, 0, least)};
}

void SlotPart::storeHeader(Index least, Index most) const {
  Index stamp = index(slot.getBuilder(), int64_t(slots.layout.stamp));
  store(listOf({stamp, least, most}, slots.headers.getElementType()),
        slots.headers,
        {slot, head, sliceNumber,
         Range{0, tile::kSizeMultiple, int64_t(SlotLayout::Entries)}});
}

/// A slot has room for whole tiles.
static Range whole(const Range &range) {
  return {range.offset, range.size, range.size};
}

Tile SlotPart::loadState(const Band &band) const {
  return slots.locateState(slot, head)
      .load(whole(band.values), whole(slots.inputs.getKeyColumns()));
}

void SlotPart::storeState(const Band &band, Tile state) const {
  slots.locateState(slot, head)
      .store(state, whole(band.values), whole(slots.inputs.getKeyColumns()));
}

SmallVector<Subscript, 5>
SlotPart::locateTerm(const Rows &rows, const Band &band, int64_t term) const {
  int64_t start = term * slots.inputs.schedule.getSlice();
  assert(start < slots.surprises.getShape().back() && "a slot lacks this term");
  Index first = band.first + start;
  return {slot, head, sliceNumber, rows.get(),
          Range{first, band.values.size, band.values.size}};
}

SmallVector<Subscript, 5> SlotPart::locate(Memory field,
                                           const Rows &rows) const {
  SmallVector<Subscript, 5> subscripts{slot, head, sliceNumber, rows.get()};
  for (int64_t size : field.getShape().drop_front(subscripts.size()))
    subscripts.push_back(Range{0, size, size});
  return subscripts;
}

Tile SlotPart::loadKeys(const Rows &rows) const {
  return load(slots.keys, locate(slots.keys, rows))
      .to(slots.inputs.getOperandType());
}

Gates SlotPart::loadGates(const Rows &rows) const {
  return {load(slots.gates, locate(slots.gates, rows)),
          load(slots.betas, locate(slots.betas, rows))};
}

Summand SlotPart::loadSurprises(const Rows &rows, const Band &band) const {
  auto get = [=, this](int64_t term) {
    return load(slots.surprises, locateTerm(rows, band, term)).t();
  };
  return {get(0), [=] { return get(1).toF32(); }};
}

void SlotPart::storeTokens(const Rows &rows, Tile keys,
                           const Gates &gates) const {
  store(keys, slots.keys, locate(slots.keys, rows));
  store(gates.g, slots.gates, locate(slots.gates, rows));
  store(gates.beta, slots.betas, locate(slots.betas, rows));
}

void SlotPart::storeSurprises(const Rows &rows, const Band &band,
                              const Terms &terms) const {
  for (auto [number, term] : llvm::enumerate(terms))
    store(term.t(), slots.surprises, locateTerm(rows, band, int64_t(number)));
}

void SlotPart::dropChunk(Index count) const {
  if (slots.rollback == 0)
    return;
  constexpr int64_t kAtOnce = tile::kSizeMultiple;
  loop(count, kAtOnce, [&](Index first) {
    Rows to{first, kAtOnce, count - first};
    Rows from{first + slots.inputs.schedule.getChunk(), kAtOnce, to.count};
    for (Memory field : {slots.keys, slots.surprises, slots.gates, slots.betas})
      store(load(field, locate(field, from)), field, locate(field, to));
  });
}

} // namespace gdn::build
