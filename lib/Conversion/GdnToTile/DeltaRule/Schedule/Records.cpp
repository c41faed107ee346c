#include "DeltaRule/Schedule/Records.h"

using namespace mlir;

namespace gdn::build {

/// Records are padded to whole tiles, so that all accesses are wide.
static Range whole(const Range &slice) {
  return {slice.offset, slice.size, slice.size};
}

Record::Record(const DeltaRuleInputs &inputs, Kind kind, int64_t size)
    : sequences(&inputs.sequences), kind(kind),
      transposed(kind == Kind::Values || !inputs.family.hasWarps),
      keySize(inputs.getKeyColumns().size) {
  Host &host = inputs.host;
  auto op = cast<GatedDeltaRuleBackwardOp>(*inputs.op);
  keepsEnds =
      bool(kind == Kind::States ? op.getInitialState() : op.getDFinalState());
  int64_t heads = op.getValueHeads();
  int64_t valueSize = inputs.getSliceCount() * op.getScheduleAttr().getSlice();
  Index slots;
  if (kind == Kind::Values)
    slots = sequences->getPlaceCount(size, 1);
  else if (keepsEnds)
    slots = sequences->getSlotCount(size);
  else
    slots = sequences->getBatchSize() * (sequences->getTokens() / size);
  Type type = inputs.getOperandType();
  if (kind == Kind::Values)
    values = host.allocate(
        {sequences->getBatchSize(), heads, sequences->getTokens(), valueSize},
        type);
  else if (transposed)
    values = host.allocate({slots, heads, keySize, valueSize}, type);
  else
    values = host.allocate({slots, heads, valueSize, keySize}, type);
  // Powers of two, which bf16 holds exactly.
  if (Narrowed::needsFactors(type))
    factors = host.allocate({slots, heads, valueSize},
                            host.getBuilder().getBF16Type());
}

std::pair<Index, Range> Record::findState(const Chunk &chunk,
                                          const Range &range) const {
  if (keepsEnds)
    return {sequences->getSlot(chunk), range};
  bool isBefore = kind == Kind::States;
  Index wholeChunk = isBefore ? chunk.position - chunk.size : chunk.position;
  Scalar isInner =
      isBefore ? 0 <= wholeChunk : chunk.size < chunk.getRemaining();
  const Sequence &sequence = chunk.sequence;
  return {sequence.batch * (sequences->getTokens() / chunk.size) +
              (sequence.start + wholeChunk) / chunk.size,
          onlyIf(isInner, range)};
}

Record::Subscripts Record::locate(const Chunk &chunk, Index head,
                                  const Range &slice) const {
  if (kind == Kind::Values)
    return chunk.inHead(head, whole(slice));
  Range rows = whole(slice), columns{0, keySize, keySize};
  if (transposed)
    std::swap(rows, columns);
  auto [place, kept] = findState(chunk, rows);
  return {place, head, kept, columns};
}

Record::Subscripts Record::locateFactors(const Chunk &chunk, Index head,
                                         const Range &slice) const {
  if (kind == Kind::Values)
    return {sequences->getPlace(chunk, 1).number, head, whole(slice)};
  auto [place, kept] = findState(chunk, whole(slice));
  return {place, head, kept};
}

void Record::put(const Chunk &chunk, Index head, const Range &slice,
                 const Narrowed &matrix) const {
  if (!values)
    return;
  Scaled scaled = transposed ? matrix.get().t() : matrix.get();
  store(scaled.values, values, locate(chunk, head, slice));
  if (factors)
    store(scaled.factors, factors, locateFactors(chunk, head, slice));
}

Scaled Record::get(const Chunk &chunk, Index head, const Range &slice) const {
  if (!values)
    return {};
  Scaled scaled{load(values, locate(chunk, head, slice))};
  if (factors)
    scaled.factors = load(factors, locateFactors(chunk, head, slice)).toF32();
  return transposed ? scaled.t() : scaled;
}

} // namespace gdn::build
