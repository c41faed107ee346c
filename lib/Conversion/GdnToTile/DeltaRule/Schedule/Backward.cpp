#include "DeltaRule/Schedule/Backward.h"

#include "Algorithms.h"
#include "Builder/Tags.h"

using namespace mlir;

namespace gdn::build {

DeltaRuleBackward::DeltaRuleBackward(Host &host, const Sequences &sequences,
                                     GatedDeltaRuleBackwardOp op)
    : host(host), builder(host.getBuilder()), sequences(sequences), op(op),
      size(op.getScheduleAttr().getChunk()), inputs(host, sequences, op),
      results(inputs, op),
      walks(inputs, {/*backward=*/true, /*mayCut=*/true,
                     /*givesStates=*/bool(results.initialState)}),
      ends(inputs, walks) {
  sequences.requireSameTokens(op.getDOutput());
  sequences.requireOneEach(op.getDFinalState());
  ends.findStates();
  if (results.needStateGradients())
    ends.findGradients(host.get(op.getDOutput()),
                       host.get(op.getDFinalState()));
}

void DeltaRuleBackward::recordStates(int64_t tokens, StepSource getStep) {
  states = Record(inputs, Record::Kind::States, tokens);
  written = Record(inputs, Record::Kind::Values, size);
  auto advance = [&](const Walk &walk, const Chunk &chunk, Tile z) {
    auto [segment, head, slice] = walk;
    Step step = getStep ? getStep(chunk, head) : walks.getStep(chunk, head);
    Narrowed entering = step.narrow(z);
    auto record = [&] {
      states.put({chunk.sequence, chunk.position, tokens}, head, slice,
                 entering);
    };
    // A CPU's first walk takes smaller steps.
    if (chunk.size == tokens)
      record();
    else
      when(equal(chunk.position % tokens, 0), record);
    Tile uT = step.solve(entering, loadValues(op.getV(), chunk, head, slice));
    {
      // Under mma there is no room to keep the records' addresses either.
      std::optional<AgainScope> afresh;
      if (op.getScheduleAttr().getKind() == ScheduleKind::Mma)
        afresh.emplace(builder);
      written.put(chunk, head, slice, step.narrow(uT));
    }
    return step.carry(z, uT);
  };
  walks.launch("delta_rule_states", [&](const Walk &walk) {
    walks.forwards(
        walk.segment, ends.loadState(walk),
        [&](const Chunk &chunk, Tile z) { return advance(walk, chunk, z); });
  });
}

void DeltaRuleBackward::launchBackwards(
    Visitor retreat,
    function_ref<void(const Chunk &, Index head, Scalar)> pad) {
  auto scan = [&](const Walk &walk) {
    Tile dState = ends.loadGradient(walk, host.get(op.getDFinalState()));
    dState =
        walks.backwards(walk.segment, dState, [&](const Chunk &chunk, Tile dz) {
          return retreat(walk, chunk, dz);
        });
    ends.storeAtEnd(walk, Side::Before, dState, results.initialState);
  };
  walks.launch("delta_rule_scan_back", scan,
               [&](const Walk &walk, const Chunk &chunk, Scalar fill) {
                 storeIfWanted(fill, results.v,
                               chunk.at(walk.head, walk.slice));
                 if (pad)
                   pad(chunk, walk.head, fill);
               });
}

Tile DeltaRuleBackward::loadValues(Value tensor, const Chunk &chunk, Index head,
                                   const Range &slice) {
  return load(host.get(tensor), chunk.at(head, slice))
      .to(inputs.getOperandType());
}

Tile DeltaRuleBackward::finishStep(const Walk &walk, const Chunk &chunk,
                                   const Step &step, Tile dState, Tile dOutput,
                                   Tile wT) {
  Tile dvT = step.differentiateValues(wT);
  storeIfWanted(dvT.t(), results.v, chunk.at(walk.head, walk.slice));
  return step.carryBack(dState, dOutput, dvT);
}

Tile DeltaRuleBackward::sumOverGroup(
    Index keyHead, function_ref<Tile(Index head, Tile total)> add) {
  int64_t group = inputs.getGroupSize();
  if (group == 1)
    return add(keyHead, {});
  Tile zeros = filled(builder, {size, inputs.getKeyColumns().size},
                      builder.getF32Type(), 0.0);
  return loop(index(builder, group), 1, zeros,
              [&](Index member, Tiles total) -> Tiles {
                return {add(keyHead * group + member, total[0])};
              })[0];
}

void lower(Host &host, const Sequences &sequences,
           GatedDeltaRuleBackwardOp op) {
  if (op->use_empty())
    return;
  ScheduleAttr schedule = op.getScheduleAttr();
  Family family = getFamily(schedule);
  bool takesAllValues = op.getValueSize() <= schedule.getSlice();
  if (takesAllValues && !family.hasWarps)
    lowerBackwardInCache(host, sequences, op);
  else if (takesAllValues && family.hasRoles &&
           !Narrowed::needsFactors(op.getK().getType().getElementType()))
    lowerBackwardInRoles(host, sequences, op);
  else
    lowerBackwardFromRecords(host, sequences, op);
}

} // namespace gdn::build
