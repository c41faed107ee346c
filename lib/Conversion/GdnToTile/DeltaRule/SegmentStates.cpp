#include "DeltaRule/SegmentStates.h"

#include "Algorithms.h"
#include "Builder/Tags.h"
#include "DeltaRule/Schedule/Roles.h"

using namespace mlir;

namespace gdn::build {

//===----------------------------------------------------------------------===//
// Loads and stores
//===----------------------------------------------------------------------===//

StoredMatrix SegmentStates::locate(Memory memory, const Walk &walk,
                                   Side side) const {
  const Sequence &sequence = walk.segment.sequence;
  if (!segments)
    return inputs.layout.locate(memory, {sequence.number, walk.head});
  return inputs.layout.locate(memory, {segments.getRow(sequence),
                                       segments.getSlot(walk.segment, side),
                                       walk.head});
}

Tile SegmentStates::loadAt(const Walk &walk, Side side, Memory ends,
                           Memory cuts) const {
  auto [segment, head, slice] = walk;
  StoredMatrix atEnd =
      inputs.layout.locate(ends, {segment.sequence.number, head});
  Range keys = inputs.getKeyColumns();
  if (!segments)
    return atEnd.load(slice, keys);
  Scalar isEnd = segment.endsAt(side);
  Tile given = atEnd.load(onlyIf(isEnd, slice), keys);
  if (!cuts)
    return given;
  Tile found =
      locate(cuts, walk, side).load(onlyIf(segment.isCutAt(side), slice), keys);
  return ends ? select(isEnd, given, found) : found;
}

StoredMatrix SegmentStates::locateFirst(const Walk &walk) const {
  Index number = walk.segment.sequence.number;
  if (inputs.locateInPool)
    return inputs.locateInPool(number, walk.head);
  return inputs.layout.locate(host.get(op.getInitialState()),
                              {number, walk.head});
}

Tile SegmentStates::loadState(const Walk &walk) const {
  if (!inputs.locateInPool)
    return loadAt(walk, Side::Before, host.get(op.getInitialState()),
                  cutStates);
  auto from = [&](const StoredMatrix &matrix) {
    return Tiles{matrix.load(walk.slice, inputs.getKeyColumns())};
  };
  if (!segments)
    return from(locateFirst(walk))[0];
  const Sequence &sequence = walk.segment.sequence;
  // The relay has left the first state after those of the cuts.
  StoredMatrix relayed = locate(cutStates, walk, Side::Before);
  relayed.place[1] = select(walk.segment.endsAt(Side::Before),
                            segments.countCuts(sequence), relayed.place[1]);
  return rarely(
      segments.isCut(sequence), [&] { return from(relayed); },
      [&] { return from(locateFirst(walk)); })[0];
}

Tile SegmentStates::loadGradient(const Walk &walk, Memory dFinalState) const {
  return loadAt(walk, Side::After, dFinalState, cutGradients);
}

void SegmentStates::storeAtEnd(const Walk &walk, Side side, Tile state,
                               Memory result) const {
  auto put = [&] {
    // No register is free to keep the first state's addresses till now. Only
    // `mma` with segments spills less if it does.
    std::optional<AgainScope> afresh;
    if (inputs.family.hasRoles || !segments || segments.arePieces())
      afresh.emplace(host.getBuilder());
    Range keys = inputs.getKeyColumns();
    if (!inputs.locateInPool)
      return inputs.layout
          .locate(result, {walk.segment.sequence.number, walk.head})
          .store(sequences.orNan(state), walk.slice, keys);
    StoredMatrix slot = locateFirst(walk);
    when(0 <= slot.place.front(), [&] { slot.store(state, walk.slice, keys); });
  };
  if (segments)
    when(walk.segment.endsAt(side), put);
  else
    put();
}

//===----------------------------------------------------------------------===//
// Walks that only carry a state
//===----------------------------------------------------------------------===//

Tile SegmentStates::carry(const Walk &walk, Tile state) const {
  return walks.forwards(walk.segment, state, [&](const Chunk &chunk, Tile z) {
    Step step = walks.getStep(chunk, walk.head);
    Tile v = load(host.get(op.getV()), chunk.at(walk.head, walk.slice));
    return step.carry(z, step.solve(step.narrow(z), v));
  });
}

Tile SegmentStates::carryBack(const Walk &walk, Tile dState,
                              Memory dOutput) const {
  auto retreat = [&](const Chunk &chunk, Tiles dz) {
    Step step = walks.getStep(chunk, walk.head);
    Tile given = load(dOutput, chunk.at(walk.head, walk.slice))
                     .to(inputs.getOperandType());
    return Tiles{step.retreat(dz[0], step.narrow(dz[0]), given)};
  };
  return walks.backwards(walk.segment, dState, retreat)[0];
}

void SegmentStates::relay(Memory states, Memory gradients, Memory dOutput,
                          Memory dFinalState) const {
  Builder &builder = host.getBuilder();
  auto run = [&](const Walk &whole, Side side) {
    const Sequence &sequence = whole.segment.sequence;
    bool forwards = side == Side::After;
    Range keys = inputs.getKeyColumns();
    Index count = segments.countCuts(sequence);
    auto leave = [&](Tile state, Index cut) {
      RoleScope role(builder, kStateRole);
      AgainScope afresh(builder);
      inputs.layout
          .locate(forwards ? states : gradients,
                  {segments.getRow(sequence), cut, whole.head})
          .store(state, whole.slice, keys);
    };
    auto pass = [&](Index turn, Tiles states) -> Tiles {
      Index cut = forwards ? turn : count - 1 - turn;
      Walk walk = whole;
      walk.segment = segments.get(sequence, forwards ? cut : cut + 1);
      Tile state = forwards ? carry(walk, states[0])
                            : carryBack(walk, states[0], dOutput);
      leave(state, cut);
      return {state};
    };
    when(segments.isCut(sequence), [&] {
      StoredMatrix given =
          forwards ? locateFirst(whole)
                   : inputs.layout.locate(dFinalState,
                                          {sequence.number, whole.head});
      Tile first = given.load(whole.slice, keys);
      // The last piece overwrites a pool, so the first starts from a copy.
      if (inputs.locateInPool)
        leave(first, count);
      loop(count, 1, first, pass);
    });
  };
  SmallVector<Route, 2> routes{
      {[&](const Walk &whole) { run(whole, Side::After); }}};
  if (dOutput)
    routes.push_back({[&](const Walk &whole) { run(whole, Side::Before); }});
  walks.launchSplit("delta_rule_relay", routes, segments.unlessShort(1));
}

void SegmentStates::launchSummaries(Side side, StringRef name, int64_t slices,
                                    Segments::Body body) const {
  auto program = [&](const Segment &segment, Index head, Index slice) {
    sequences.dispatch(segment.sequence, [&] { body(segment, head, slice); });
  };
  KernelOptions options =
      walks.getOptions(name, op.getScheduleAttr().getSlice());
  if (segments)
    segments.launchAtCuts(side, options, op.getValueHeads(), slices, program);
  else
    segments.launch(options, op.getValueHeads(), slices, program);
}

/// The rows of M^T follow those of the state, and a program takes a slice of
/// either. Past the state's rows, v reads as zero.
void SegmentStates::summarize(Memory summaries, Memory transitions) const {
  Builder &builder = host.getBuilder();
  int64_t size = op.getScheduleAttr().getSlice();
  int64_t stateRows = inputs.getSliceCount() * size;
  int64_t slices = llvm::divideCeilSigned(
      stateRows + (transitions ? op.getKeySize() : 0), size);

  auto run = [&](const Segment &segment, Index head, Index first) {
    Walk walk{segment, head, {first, size, op.getValueSize() - first}};
    Range keys = inputs.getKeyColumns();
    Index row = first - stateRows;
    Tile state = loadAt(walk, Side::Before, host.get(op.getInitialState()));
    if (transitions) {
      Tile numbers = iota(builder, size) + row.to(builder.getI32Type());
      state = select(equal(rows(numbers, keys.size),
                           columns(iota(builder, keys.size), size)),
                     1.0, state);
    }
    state = sequences.orNan(carry(walk, state));
    locate(summaries, walk, Side::After).store(state, walk.slice, keys);
    StoredMatrix transition = locate(transitions, walk, Side::After);
    transition.transposed = true;
    transition.store(
        state, onlyIf(0 <= row, {row, size, op.getKeySize() - row}), keys);
  };
  launchSummaries(Side::After, "delta_rule_summary", slices,
                  [&](const Segment &segment, Index head, Index slice) {
                    Index first = slice * size;
                    if (!segments)
                      return run(segment, head, first);
                    // The first segment starts from a known state, and needs no
                    // M.
                    when(segment.isCutAt(Side::Before) | (first < stateRows),
                         [&] { run(segment, head, first); });
                  });
}

void SegmentStates::summarizeBack(Memory summaries, Memory dOutput,
                                  Memory dFinalState) const {
  auto run = [&](const Segment &segment, Index head, Index slice) {
    Walk walk{segment, head, inputs.getValueColumns(slice)};
    Tile dState =
        carryBack(walk, loadAt(walk, Side::After, dFinalState), dOutput);
    locate(summaries, walk, Side::Before)
        .store(sequences.orNan(dState), walk.slice, inputs.getKeyColumns());
  };
  launchSummaries(Side::Before, "delta_rule_summary_back",
                  inputs.getSliceCount(), run);
}

//===----------------------------------------------------------------------===//
// All stages in one op
//===----------------------------------------------------------------------===//

Memory SegmentStates::allocate(int64_t height) const {
  auto [rows, columns] = inputs.layout.getSizes(height, op.getKeySize());
  Index slots = segments.getSlotCount();
  if (inputs.locateInPool)
    slots = slots + segments.unlessShort(1);
  return host.allocate(
      {segments.getRowCount(), slots, op.getValueHeads(), rows, columns},
      host.getBuilder().getF32Type());
}

void SegmentStates::findStates(Memory dOutput, Memory dFinalState) {
  if (!segments)
    return;
  cutStates = allocate(op.getValueSize());
  if (dOutput)
    cutGradients = allocate(op.getValueSize());
  DeltaRuleWalks lightWalks = walks.lighten();
  SegmentStates light(inputs, lightWalks);
  if (segments.arePieces())
    return light.relay(cutStates, cutGradients, dOutput, dFinalState);

  Memory transitions = allocate(op.getKeySize());
  light.summarize(cutStates, transitions);
  foldCuts(host, sequences, segments, op, transitions, cutStates,
           /*reverse=*/false);
  if (!dOutput)
    return;
  light.summarizeBack(cutGradients, dOutput, dFinalState);
  foldCuts(host, sequences, segments, op, transitions, cutGradients,
           /*reverse=*/true);
}

//===----------------------------------------------------------------------===//
// A stage as an op of its own
//===----------------------------------------------------------------------===//

void lower(Host &host, const Sequences &sequences, DeltaRuleSummaryOp op) {
  DeltaRuleInputs inputs(host, sequences, op);
  Value wanted = op.getTransition().use_empty() ? Value() : op.getTransition();
  Memory transitions = host.allocateResult(wanted, sequences.getCount());
  Memory states = host.allocateResult(op.getState(), sequences.getCount());
  DeltaRuleWalks walks(
      inputs, {/*backward=*/false, /*mayCut=*/false, /*givesStates=*/true});
  // The programs for M and for H share their factors.
  SegmentStates(inputs, transitions ? walks.lighten() : walks)
      .summarize(states, transitions);
}

void lower(Host &host, const Sequences &sequences,
           DeltaRuleSummaryBackwardOp op) {
  DeltaRuleInputs inputs(host, sequences, op);
  sequences.requireSameTokens(op.getDOutput());
  sequences.requireOneEach(op.getDFinalState());
  Memory dStates = host.allocateResult(op.getDState(), sequences.getCount());
  DeltaRuleWalks walks(
      inputs, {/*backward=*/true, /*mayCut=*/false, /*givesStates=*/true});
  SegmentStates(inputs, walks)
      .summarizeBack(dStates, host.get(op.getDOutput()),
                     host.get(op.getDFinalState()));
}

} // namespace gdn::build
