#include "DeltaRule/Results.h"

#include "DeltaRule/Math/Gradients.h"

using namespace mlir;

namespace gdn::build {

void storeIfWanted(Tile tile, Memory memory, ArrayRef<Subscript> subscripts) {
  if (memory)
    store(tile, memory, subscripts);
}

DeltaRuleResults::DeltaRuleResults(const DeltaRuleInputs &inputs,
                                   GatedDeltaRuleBackwardOp op)
    : inputs(inputs) {
  Host &host = inputs.host;
  const Sequences &sequences = inputs.sequences;
  auto perToken = [&](Value gradient) {
    return host.allocateResult(
        gradient, {sequences.getBatchSize(), sequences.getTokens()});
  };
  GatedDeltaRuleBackwardOp::Gradients used = op.getUsedGradients();
  q = perToken(used.q);
  k = perToken(used.k);
  v = perToken(used.v);
  g = perToken(used.g);
  beta = perToken(used.beta);
  aLog = host.allocateResult(used.aLog, {});
  dtBias = host.allocateResult(used.dtBias, {});
  initialState = host.allocateResult(used.initialState, sequences.getCount());
  parameters =
      ChunkSum::create({host, sequences, op, "delta_rule_gates",
                        op.getScheduleAttr().getChunk(), Tiles{aLog, dtBias}});
}

void DeltaRuleResults::finish() const {
  if (parameters)
    parameters->finish();
}

void DeltaRuleResults::storeKeys(const Chunk &chunk, Index head, Tile x,
                                 Tile gradient, Memory memory) const {
  if (memory)
    store(inputs.op.getQkL2norm() ? differentiateNorm(x, gradient) : gradient,
          memory, chunk.at(head, inputs.getKeyColumns()));
}

void DeltaRuleResults::storeGates(const Chunk &chunk, Index head,
                                  const Gates &gradients) const {
  Gates given = inputs.loadGates(chunk, head);
  storeIfWanted(gradients.beta * inputs.getBetaSlope(given.beta), beta,
                chunk.at(head));
  if (!needGate())
    return;
  Tile dg = gradients.g * inputs.getGateSlope(given.g, head);
  storeIfWanted(dg, g, chunk.at(head));

  auto addUp = [&](Tile terms, Memory result) {
    if (result)
      parameters->addLeaf(chunk, sum(select(chunk.getMask(), terms, 0.0)),
                          result, {head, tile::kSizeMultiple, 1});
  };
  addUp(gradients.g * inputs.getActivatedGates(chunk, head).g, aLog);
  addUp(dg, dtBias);
}

void DeltaRuleResults::padKeys(const Chunk &chunk, Index keyHead,
                               Scalar fill) const {
  for (Memory result : {q, k})
    storeIfWanted(fill, result, chunk.at(keyHead, inputs.getKeyColumns()));
}

void DeltaRuleResults::padGates(const Chunk &chunk, Index head,
                                Scalar fill) const {
  for (Memory result : {g, beta})
    storeIfWanted(fill, result, chunk.at(head));
}

} // namespace gdn::build
