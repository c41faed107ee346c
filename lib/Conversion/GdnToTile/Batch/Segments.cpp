#include "Batch/Segments.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace gdn::build {

/// In shorter segments the fold, which is serial, would take over.
static constexpr int64_t kDefaultUnit = 512;

/// Pieces begin where a chunk of any schedule does.
static constexpr int64_t kStep = 64;
/// The serial walk through all but the last piece soon outweighs that one.
static constexpr int64_t kMostPieces = 8, kLeastSteps = 4;
/// Two more launches take about as long as pieces save on so many tokens.
static constexpr int64_t kLongRow = 2048;

static int64_t getUnit(Operator op) {
  DeterminismAttr determinism = op.getDeterminism();
  return determinism.getSegment().value_or(
      determinism.getMode() == Mode::Nondet ? kDefaultUnit : 0);
}

/// The tail costs most where a block has its processor to itself. But each
/// step of decoding would pay for the order.
static bool needsOrder(Operator op) {
  return op.getScheduleAttr() && getFamily(op.getScheduleAttr()).hasRoles &&
         !isa<ExtendDeltaRuleOp>(*op);
}

bool Segments::needsOrderedSpans(Operator op) {
  return needsOrder(op) && getUnit(op) == 0;
}

Segments::Segments(Host &host, const Sequences &sequences, Operator op,
                   int64_t programs, bool mayCut, bool evenIfEmpty,
                   int64_t processors)
    : host(host), sequences(sequences), evenIfEmpty(evenIfEmpty) {
  if (mayCut)
    chooseLength(op, programs);
  if (mayCut && unit == 0 && processors >= 2 * programs)
    choosePieces(std::min(processors / programs, kMostPieces));
  if (!needsOrder(op) || !sequences.isPacked())
    return;
  if (unit == 0)
    order = sequences.getOrder();
  else
    orderSlots();
}

void Segments::orderSlots() {
  Builder &builder = host.getBuilder();
  Index count = sequences.getSlotCount(unit);
  Memory tokens = host.allocate({count}, builder.getI32Type());
  order = WorkOrder(host, count);
  auto measure = [&] {
    Chunk chunk = sequences.findChunk(host.getProgramId(2), unit);
    auto [segment, begins] = findSegment(chunk.sequence, chunk.position);
    Index work = select(begins, segment.end - segment.begin, 0);
    store(work.to(builder.getI32Type()), tokens,
          {Range{chunk.slot, tile::kSizeMultiple, 1}});
  };
  host.launch({.name = "measure_work"}, {1, 1, count}, measure,
              getIdleSpans(1));
  host.launch({.name = "order_work", .warps = WorkOrder::kWarps},
              {ceilDiv(count, WorkOrder::kWindow)}, [&] {
                order.sort(
                    host.getProgramId(0) * WorkOrder::kWindow,
                    sequences.getEndOfSlots(unit),
                    [&](const Range &slots) { return load(tokens, {slots}); });
              });
}

/// 1 if `x` is positive, and else 0. The host has no comparisons.
static Index isPositive(Index x) { return min(max(x, 0), 1); }

Index Segments::hasFewLongOnes(int64_t most) const {
  return isPositive(
      min(most + 1 - sequences.getCount(), sequences.getTokens() / kLongRow));
}

/// Shares the call's tokens out over `most` pieces.
void Segments::choosePieces(int64_t most) {
  Index tokens = sequences.getTokens();
  steps = max(ceilDiv(sequences.getBatchSize() * tokens, most * kStep),
              kLeastSteps);
  length = steps * kStep;
  hasRoom = min(hasFewLongOnes(most - 1), isPositive(2 * tokens - 3 * length));
  pieces = max(unlessShort(ceilDiv(tokens, length)), 1);
  // A piece goes on from the exact state, so its bounds change no sum.
  for (Index bound : {steps, length, pieces})
    host.declareOwnLength(bound);
}

void Segments::chooseLength(Operator op, int64_t programs) {
  bool chooses = op.getDeterminism().getMode() == Mode::Nondet;
  unit = getUnit(op);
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

Index Segments::getRowCount() const {
  return pieces ? sequences.getCount() : sequences.getBatchSize();
}

Index Segments::getSlotCount() const {
  return pieces ? pieces - 1 : unlessShort(sequences.getTokens() / length);
}

void Segments::launch(const KernelOptions &options, int64_t heads,
                      int64_t slices, Body body) const {
  if (pieces)
    launchPieces(options, heads, slices, body);
  else if (*this)
    launchCopies(options, heads * slices, slices, body);
  else
    launchUncut(options, heads, slices, body);
}

void Segments::launchPieces(const KernelOptions &options, int64_t heads,
                            int64_t slices, Body body) const {
  auto program = [&](Index number) {
    Index copy = host.getProgramId(0);
    auto [segment, begins] = findSegment(sequences.get(number),
                                         host.getProgramId(1) * steps * kStep);
    when(begins, [&] { body(segment, copy / slices, copy % slices); });
  };
  host.launch(
      options, {heads * slices, pieces, sequences.getSpanCount()},
      [&] { order.take(host.getProgramId(2), program); },
      getIdleSpans(pieces * (heads * slices)));
}

void Segments::launchUncut(const KernelOptions &options, const Operand &heads,
                           int64_t slices, Body body) const {
  assert(unit == 0 && "the order is that of the slots");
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
      getIdleSpans(index(host.getBuilder(), heads) * slices));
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

std::pair<Segment, Scalar> Segments::findSegment(const Sequence &sequence,
                                                 Index begin) const {
  Scalar cut = isCut(sequence);
  Scalar begins = begin < select(cut, sequence.length, 1);
  if (!evenIfEmpty)
    begins = begins & (0 < sequence.length);
  if (!pieces && !matchPattern(length.getValue(), m_Constant()))
    begins = begins & equal(begin % length, 0);
  Index end =
      select(cut, min(begin + length, sequence.length), sequence.length);
  return {{sequence, begin, end}, begins};
}

void Segments::launchCopies(const KernelOptions &options, const Operand &copies,
                            int64_t slices, Body body) const {
  auto program = [&](Chunk chunk, Index copy) {
    auto [segment, begins] = findSegment(chunk.sequence, chunk.position);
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
  // A short second piece would not repay the walk through the first.
  if (pieces)
    return (1 < pieces) & (3 * length < 2 * sequence.length);
  return 2 * length < sequence.length;
}

Index Segments::countCuts(const Sequence &sequence) const {
  return (sequence.length - 1) / length;
}

Index Segments::getFirstSlot(const Sequence &sequence) const {
  return pieces ? index(host.getBuilder(), 0) : sequence.start / length;
}

Segment Segments::get(const Sequence &sequence, Index number) const {
  Index begin = pieces ? number * steps * kStep : number * length;
  return {sequence, begin, min(begin + length, sequence.length)};
}

Index Segments::getSlot(const Segment &segment, Side side) const {
  Index after = getFirstSlot(segment.sequence) + segment.begin / length;
  return side == Side::After ? after : after - 1;
}

} // namespace gdn::build
