// The chunked gated delta rule: a walk through each segment, from its state.

#include "DeltaRule/ChunkGatedDeltaRule.h"

#include "Algorithms.h"
#include "DeltaRule/SegmentStates.h"

namespace gdn::build {

void lower(Host &host, const Sequences &sequences, ChunkGatedDeltaRuleOp op) {
  DeltaRuleInputs inputs(host, sequences, op);
  Memory output = host.allocateResult(
      op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});
  Memory finalState =
      host.allocateResult(op.getFinalState(), sequences.getCount());
  walkChunks(inputs, output, finalState);
}

void walkChunks(const DeltaRuleInputs &inputs, Memory output,
                Memory finalState) {
  DeltaRuleWalks walks(inputs, {/*backward=*/false, /*mayCut=*/true,
                                /*givesStates=*/bool(finalState)});
  SegmentStates ends(inputs, walks);
  ends.findStates();

  auto scan = [&](const Walk &walk) {
    auto [segment, head, slice] = walk;
    Tile state = ends.loadState(walk);
    state = walks.forwards(segment, state, [&](const Chunk &chunk, Tile z) {
      Step step = walks.getStep(chunk, head);
      Tile v = load(inputs.host.get(inputs.op.getV()), chunk.at(head, slice));
      Tile remainder = step.recallRemainder(z);
      Narrowed entering = step.narrow(z);
      Tile recalled = step.recall(entering, remainder);
      auto put = [&](Tile oT) { store(oT.t(), output, chunk.at(head, slice)); };
      if (step.factors.reserve) {
        // The state's warps have no room for O^T until U^T has been used.
        Tile uT = step.solve(entering, v);
        z = step.carry(z, uT);
        put(step.readOut(uT, step.weighRecalled(recalled)));
        return z;
      }
      Tile fromState = step.weighRecalled(recalled);
      Tile uT = step.solve(entering, v);
      put(step.readOut(uT, fromState));
      return step.carry(z, uT);
    });
    ends.storeAtEnd(walk, Side::After, state, finalState);
  };
  walks.launch(inputs.family.hasWarps ? "delta_rule_scan" : "delta_rule", scan,
               [&](const Walk &walk, const Chunk &chunk, Scalar fill) {
                 store(fill, output, chunk.at(walk.head, walk.slice));
               });
}

} // namespace gdn::build
