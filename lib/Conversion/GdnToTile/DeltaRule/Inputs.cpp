#include "DeltaRule/Inputs.h"

#include <cmath>

using namespace mlir;

namespace gdn::build {

DeltaRuleInputs::DeltaRuleInputs(Host &host, const Sequences &sequences,
                                 DeltaRuleOperator op)
    : host(host), sequences(sequences), op(op), schedule(op.getScheduleAttr()),
      family(getFamily(schedule)), layout(op),
      operandType(family.hasWarps ? op.getK().getType().getElementType()
                                  : host.getBuilder().getF32Type()) {
  for (Value operand : {op.getK(), op.getV(), op.getG(), op.getBeta()})
    sequences.requireSameTokens(operand);
  sequences.requireOneEach(op.getInitialState());
}

int64_t DeltaRuleInputs::getSliceCount() const {
  return llvm::divideCeilSigned(op.getValueSize(), schedule.getSlice());
}

Range DeltaRuleInputs::getKeyColumns() const {
  return {0, getTileSize(schedule.getKind(), op.getKeySize()), op.getKeySize()};
}

Range DeltaRuleInputs::getValueColumns(Index slice) const {
  int64_t size = schedule.getSlice();
  Index first =
      getSliceCount() == 1 ? index(host.getBuilder(), 0) : slice * size;
  if (op.getValueSize() % size == 0)
    return {first, size, size};
  return {first, size, op.getValueSize() - first};
}

Scalar DeltaRuleInputs::getScale() const {
  Builder &builder = host.getBuilder();
  return op.getScale() ? host.get(op.getScale())
                       : filled(builder, {}, builder.getF32Type(),
                                1 / std::sqrt(double(op.getKeySize())));
}

Tile DeltaRuleInputs::addBias(Tile g, Index head) const {
  Memory bias = host.get(op.getDtBias());
  return bias ? g + load(bias, {head}).toF32() : g;
}

Scalar DeltaRuleInputs::getRate(Index head) const {
  return -exp(load(host.get(op.getALog()), {head}).toF32());
}

Tile DeltaRuleInputs::activateGate(Tile g, Index head) const {
  return op.getALog() ? softplus(addBias(g, head)) * getRate(head) : g;
}

Tile DeltaRuleInputs::getGateSlope(Tile g, Index head) const {
  if (!op.getALog())
    return filled(host.getBuilder(), g.getShape(), g.getElementType(), 1.0);
  return sigmoid(addBias(g, head)) * getRate(head);
}

Tile DeltaRuleInputs::activateBeta(Tile beta) const {
  if (!op.getBetaSigmoid())
    return beta;
  return sigmoid(beta) * (op.getAllowNegEigval() ? 2.0 : 1.0);
}

Tile DeltaRuleInputs::getBetaSlope(Tile beta) const {
  if (!op.getBetaSigmoid())
    return filled(host.getBuilder(), beta.getShape(), beta.getElementType(),
                  1.0);
  // 1 - sigmoid(beta) would cancel where beta is large.
  return activateBeta(beta) * sigmoid(-beta);
}

Keys DeltaRuleInputs::loadKeys(const Chunk &chunk, Index keyHead) const {
  auto loadFrom = [&](Value tensor) {
    return load(host.get(tensor), chunk.at(keyHead, getKeyColumns()))
        .to(operandType);
  };
  return {loadFrom(op.getQ()), loadFrom(op.getK())};
}

Gates DeltaRuleInputs::loadGates(const Chunk &chunk, Index head) const {
  return {load(host.get(op.getG()), chunk.at(head)).toF32(),
          load(host.get(op.getBeta()), chunk.at(head)).toF32()};
}

Gates DeltaRuleInputs::getActivatedGates(const Chunk &chunk, Index head) const {
  // exp(-100) resets any state, and 64 such gates still add up exactly.
  constexpr double kLowestGate = -100;
  Gates given = loadGates(chunk, head);
  Tile exists = chunk.getMask();
  return {select(exists, max(activateGate(given.g, head), kLowestGate), 0.0),
          select(exists, activateBeta(given.beta), 0.0)};
}

} // namespace gdn::build
