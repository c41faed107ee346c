#include "DeltaRule/Results.h"

#include "DeltaRule/Math/Gradients.h"

using namespace mlir;

namespace gdn::build {

void storeIfWanted(Tile tile, Memory memory, ArrayRef<Subscript> subscripts) {
  if (memory)
    store(tile, memory, subscripts);
}

/// A view whose last two dimensions are one.
static Memory flatten(Memory memory) {
  int64_t last = std::ssize(memory.getShape()) - 1;
  SmallVector<ReassociationIndices> groups;
  for (int64_t dim = 0; dim < last; ++dim)
    groups.push_back({dim});
  groups.back().push_back(last);
  Builder &builder = memory.getBuilder();
  return {builder,
          memref::CollapseShapeOp::create(builder, memory.getValue(), groups)};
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
  if (dtBias && inputs.op.hasChannelGates())
    channelBiases = flatten(dtBias);
  auto addUp = [&](StringRef name, const Tiles &totals) {
    return ChunkSum::create(
        {host, sequences, op, name, op.getScheduleAttr().getChunk(), totals});
  };
  parameters =
      addUp("delta_rule_gates", {aLog, channelBiases ? Memory() : dtBias});
  channels = addUp("delta_rule_channels", {channelBiases});
}

void DeltaRuleResults::finish() const {
  if (parameters)
    parameters->finish();
  if (channels)
    channels->finish();
}

void DeltaRuleResults::storeKeys(const Chunk &chunk, Index head, Tile x,
                                 Tile gradient, Memory memory) const {
  if (memory)
    store(inputs.op.getQkL2norm() ? differentiateNorm(x, gradient) : gradient,
          memory, chunk.at(head, inputs.getKeyColumns()));
}

void DeltaRuleResults::storeGates(const Chunk &chunk, Index head,
                                  const Gates &gradients,
                                  Tile activated) const {
  Gates given = inputs.loadGates(chunk, head);
  storeIfWanted(gradients.beta * inputs.getBetaSlope(given.beta), beta,
                chunk.at(head));
  if (!needGate())
    return;
  Tile dg = gradients.g * inputs.getGateSlope(given.g, head);
  storeIfWanted(dg, g, inputs.locateGates(chunk, head));

  auto overTokens = [&](Tile terms) {
    terms = DeltaRuleInputs::ofTokens(chunk, terms);
    return inputs.op.hasChannelGates() ? sum(terms.t()) : terms;
  };
  auto addUp = [&](Tile terms, Memory result) {
    parameters->addLeaf(chunk, sum(overTokens(terms)), result,
                        {head, tile::kSizeMultiple, 1});
  };
  if (aLog && !activated)
    activated = inputs.getActivatedGates(chunk, head).g;
  if (aLog)
    addUp(gradients.g * inputs.getRateSlope(given.g, activated, head), aLog);
  if (channels) {
    int64_t size = inputs.op.getKeySize();
    channels->addLeaf(chunk, overTokens(dg), channelBiases,
                      {head * size, inputs.getKeyColumns().size, size});
  } else if (dtBias) {
    addUp(dg, dtBias);
  }
}

void DeltaRuleResults::padKeys(const Chunk &chunk, Index keyHead,
                               Scalar fill) const {
  for (Memory result : {q, k})
    storeIfWanted(fill, result, chunk.at(keyHead, inputs.getKeyColumns()));
}

void DeltaRuleResults::padGates(const Chunk &chunk, Index head,
                                Scalar fill) const {
  storeIfWanted(fill, g, inputs.locateGates(chunk, head));
  storeIfWanted(fill, beta, chunk.at(head));
}

} // namespace gdn::build
