#include "Batch/Segments.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace gdn::build {

/// In shorter segments the fold, which is serial, would take over.
static constexpr int64_t kDefaultUnit = 512;

Segments::Segments(Host &host, const Sequences &sequences, Operator op,
                   int64_t programs, bool mayCut, bool evenIfEmpty)
    : host(host), sequences(sequences), evenIfEmpty(evenIfEmpty) {
  if (mayCut)
    chooseLength(op, programs);
  // The tail costs most where a block has its processor to itself.
  if (!getFamily(op.getScheduleAttr()).hasRoles || !sequences.isPacked())
    return;
  order = WorkOrder(host, sequences, unit, evenIfEmpty, [&](Index item) {
    if (!*this)
      return sequences.get(item).length;
    auto [segment, begins] = findSegment(sequences.findChunk(item, unit));
    return select(begins, segment.end - segment.begin, 0);
  });
}

void Segments::chooseLength(Operator op, int64_t programs) {
  DeterminismAttr determinism = op.getDeterminism();
  bool chooses = determinism.getMode() == Mode::Nondet;
  unit = determinism.getSegment().value_or(chooses ? kDefaultUnit : 0);
  if (unit == 0)
    return;

  length = index(host.getBuilder(), unit);
  if (chooses) {
    int64_t wanted = getFamily(op.getScheduleAttr()).programs;
    Index work = sequences.getBatchSize() * sequences.getTokens() * programs;
    length = max(ceilDiv(work, wanted * unit), 1) * unit;
  }
  hasRoom = min(sequences.getTokens() / (2 * length + 1), 1);
}

Index Segments::getSlotCount() const {
  return unlessShort(sequences.getTokens() / length);
}

void Segments::launch(const KernelOptions &options, int64_t heads,
                      int64_t slices, Body body) const {
  if (*this)
    return launchCopies(options, heads * slices, slices, body);
  auto program = [&](Index number) {
    Sequence sequence = sequences.get(number);
    auto run = [&] {
      Index head = host.getProgramId(1), slice = host.getProgramId(0);
      body({sequence, index(host.getBuilder(), 0), sequence.length}, head,
           slice);
    };
    if (evenIfEmpty)
      run();
    else
      when(0 < sequence.length, run);
  };
  host.launch(
      options, {slices, heads, sequences.getSpanCount()},
      [&] { order.take(host.getProgramId(2), program); },
      getIdleSpans(heads * slices));
}

IdleSpans Segments::getIdleSpans(const Operand &copies) const {
  return evenIfEmpty ? IdleSpans() : sequences.getIdleSpans(unit, copies);
}

void Segments::launchAtCuts(Side side, const KernelOptions &options,
                            int64_t heads, int64_t slices, Body body) const {
  launchCopies(options, unlessShort(heads * slices), slices,
               [&](const Segment &segment, Index head, Index slice) {
                 when(segment.isCutAt(side),
                      [&] { body(segment, head, slice); });
               });
}

std::pair<Segment, Scalar> Segments::findSegment(const Chunk &chunk) const {
  const Sequence &sequence = chunk.sequence;
  Index begin = chunk.position;
  Scalar cut = isCut(sequence);
  Scalar begins = begin < select(cut, sequence.length, 1);
  if (!evenIfEmpty)
    begins = begins & (0 < sequence.length);
  if (!matchPattern(length.getValue(), m_Constant()))
    begins = begins & equal(begin % length, 0);
  Index end =
      select(cut, min(begin + length, sequence.length), sequence.length);
  return {{sequence, begin, end}, begins};
}

void Segments::launchCopies(const KernelOptions &options, const Operand &copies,
                            int64_t slices, Body body) const {
  auto program = [&](Chunk chunk, Index copy) {
    auto [segment, begins] = findSegment(chunk);
    when(begins, [&] { body(segment, copy / slices, copy % slices); });
  };
  if (!order)
    return sequences.launchOverSlots(options, unit, copies, program,
                                     evenIfEmpty);
  auto take = [&](Index slot) {
    program(sequences.findChunk(slot, unit), host.getProgramId(0));
  };
  host.launch(
      options, {copies, 1, sequences.getSlotCount(unit)},
      [&] { order.take(host.getProgramId(2), take); }, getIdleSpans(copies));
}

Scalar Segments::isCut(const Sequence &sequence) const {
  return 2 * length < sequence.length;
}

Index Segments::countCuts(const Sequence &sequence) const {
  return (sequence.length - 1) / length;
}

Index Segments::getFirstSlot(const Sequence &sequence) const {
  return sequence.start / length;
}

Index Segments::getSlot(const Segment &segment, Side side) const {
  Index after = getFirstSlot(segment.sequence) + segment.begin / length;
  return side == Side::After ? after : after - 1;
}

} // namespace gdn::build
