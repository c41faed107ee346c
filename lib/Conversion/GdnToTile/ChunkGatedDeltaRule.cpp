// The chunked gated delta rule: one walk, from the first chunk to the last.

#include "Algorithms.h"
#include "DeltaRuleWalks.h"

namespace gdn::build {

void lower(Host &host, const Sequences &sequences, ChunkGatedDeltaRuleOp op) {
  DeltaRuleInputs inputs(host, sequences, op);
  Memory output = host.allocateResult(
      op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});
  Memory finalState =
      host.allocateResult(op.getFinalState(), sequences.getCount());
  DeltaRuleWalks walks(host, sequences, inputs, op);

  auto scan = [&](const Walk &walk) {
    auto [sequence, head, slice] = walk;
    Tile state = inputs.loadState(host.get(op.getInitialState()),
                                  sequence.number, head, slice);
    state = walks.forwards(sequence, state, [&](const Chunk &chunk, Tile z) {
      Step step = walks.getStep(chunk, head);
      Tile v = load(host.get(op.getV()), chunk.at(head, slice));
      Narrowed entering = step.narrow(z);
      // Finishing U before O starts keeps a GPU thread within its registers.
      Tile uT = step.solve(entering, v);
      Tile oT = step.readOut(entering, uT);
      z = step.carry(z, uT);
      store(oT.t(), output, chunk.at(head, slice));
      return z;
    });
    inputs.storeState(sequences.orNan(state), finalState, sequence.number, head,
                      slice);
  };
  walks.launch(inputs.isOnCpu() ? "delta_rule" : "delta_rule_scan", scan,
               [&](const Walk &walk, const Chunk &chunk, Scalar fill) {
                 store(fill, output, chunk.at(walk.head, walk.slice));
               });
}

} // namespace gdn::build
