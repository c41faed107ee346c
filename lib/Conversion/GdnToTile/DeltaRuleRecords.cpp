#include "DeltaRuleRecords.h"

using namespace mlir;

namespace gdn::build {

/// Records are padded to whole tiles, so that all accesses are wide.
static Range whole(const Range &slice) {
  return {slice.offset, slice.size, slice.size};
}

Record::Record(Host &host, const Sequences &sequences,
               const DeltaRuleInputs &inputs, DeltaRuleOperator op, Kind kind,
               int64_t size)
    : sequences(&sequences), kind(kind),
      transposed(kind == Kind::Values || inputs.isOnCpu()),
      keySize(inputs.getKeyColumns().size) {
  int64_t heads = op.getValueHeads();
  int64_t valueSize = inputs.getSliceCount() * op.getScheduleAttr().getSlice();
  Index slots = sequences.getSlotCount(size);
  Type type = inputs.getOperandType();
  if (kind == Kind::Values)
    values = host.allocate(
        {sequences.getBatchSize(), heads, sequences.getTokens(), valueSize},
        type);
  else if (transposed)
    values = host.allocate({slots, heads, keySize, valueSize}, type);
  else
    values = host.allocate({slots, heads, valueSize, keySize}, type);
  if (Narrowed::needsFactors(type))
    factors = host.allocate({slots, heads, valueSize},
                            host.getBuilder().getF32Type());
}

Record::Subscripts Record::locate(const Chunk &chunk, Index head,
                                  const Range &slice) const {
  if (kind == Kind::Values)
    return chunk.inHead(head, whole(slice));
  Subscripts subscripts{sequences->getSlot(chunk), head, whole(slice),
                        Range{0, keySize, keySize}};
  if (transposed)
    std::swap(subscripts[2], subscripts[3]);
  return subscripts;
}

void Record::put(const Chunk &chunk, Index head, const Range &slice,
                 const Narrowed &matrix) const {
  if (!values)
    return;
  Scaled scaled = transposed ? matrix.get().t() : matrix.get();
  store(scaled.values, values, locate(chunk, head, slice));
  if (factors)
    store(scaled.factors, factors,
          {sequences->getSlot(chunk), head, whole(slice)});
}

Scaled Record::get(const Chunk &chunk, Index head, const Range &slice) const {
  if (!values)
    return {};
  Scaled scaled{load(values, locate(chunk, head, slice))};
  if (factors)
    scaled.factors =
        load(factors, {sequences->getSlot(chunk), head, whole(slice)});
  return transposed ? scaled.t() : scaled;
}

} // namespace gdn::build
