// The chunked gated delta rule: a walk through each segment, from its state.

#include "Algorithms.h"
#include "SegmentStates.h"

namespace gdn::build {

void lower(Host &host, const Sequences &sequences, ChunkGatedDeltaRuleOp op) {
  DeltaRuleInputs inputs(host, sequences, op);
  Memory output = host.allocateResult(
      op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});
  Memory finalState =
      host.allocateResult(op.getFinalState(), sequences.getCount());
  DeltaRuleWalks walks(host, sequences, inputs, op);
  SegmentStates ends(host, sequences, inputs, walks, op);
  ends.findStates();

  auto scan = [&](const Walk &walk) {
    auto [segment, head, slice] = walk;
    Tile state = ends.loadState(walk);
    state = walks.forwards(segment, state, [&](const Chunk &chunk, Tile z) {
      Step step = walks.getStep(chunk, head);
      Tile v = load(host.get(op.getV()), chunk.at(head, slice));
      Narrowed entering = step.narrow(z);
      auto put = [&](Tile oT) { store(oT.t(), output, chunk.at(head, slice)); };
      if (op.getScheduleAttr().getKind() == ScheduleKind::Wgmma) {
        // The state's warps have no room for U beside the narrowed state.
        Narrowed surprise = step.getSurprise(entering, v);
        Tile recalled = step.recall(entering);
        Tile uT = step.solve(surprise);
        put(step.readOut(recalled, uT));
        return step.carry(z, uT);
      }
      // Finishing U before O starts keeps a GPU thread within its registers.
      Tile uT = step.solve(entering, v);
      Tile oT = step.readOut(step.recall(entering), uT);
      z = step.carry(z, uT);
      put(oT);
      return z;
    });
    ends.storeAtEnd(walk, Side::After, state, finalState);
  };
  walks.launch(inputs.isOnCpu() ? "delta_rule" : "delta_rule_scan", scan,
               [&](const Walk &walk, const Chunk &chunk, Scalar fill) {
                 store(fill, output, chunk.at(walk.head, walk.slice));
               });
}

} // namespace gdn::build
