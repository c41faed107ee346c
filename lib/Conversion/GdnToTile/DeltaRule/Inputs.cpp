#include "DeltaRule/Inputs.h"

#include "Builder/Tags.h"
#include "Decays/GateSums.h"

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

int64_t DeltaRuleInputs::getSliceCount(int64_t size) const {
  return llvm::divideCeilSigned(op.getValueSize(),
                                size ? size : schedule.getSlice());
}

Range DeltaRuleInputs::getKeyColumns() const {
  return {0, getTileSize(schedule.getKind(), op.getKeySize()), op.getKeySize()};
}

Range DeltaRuleInputs::getValueColumns(Index slice, int64_t size) const {
  size = size ? size : schedule.getSlice();
  Index first =
      getSliceCount(size) == 1 ? index(host.getBuilder(), 0) : slice * size;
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
  if (!bias)
    return g;
  if (!op.hasChannelGates())
    return g + load(bias, {head}).toF32();
  Tile biases = load(bias, {head, getKeyColumns()}).toF32();
  return g +
         (g.getShape().size() == 1 ? biases : columns(biases, g.getShape()[0]));
}

Scalar DeltaRuleInputs::getRate(Index head) const {
  return -exp(load(host.get(op.getALog()), {head}).toF32());
}

/// For a gate of each channel, the branches of a GPU's log1p and the divisions
/// of a CPU's would cost too much. This is log1p(e) / e from 0 to 1, within
/// 4e-8.
static Tile softplusByPolynomial(Tile x) {
  constexpr std::array kCoefficients{
      0.999999966,  -0.49999445,  0.333181217,   -0.24835399,  0.190768807,
      -0.136022476, 0.0775160867, -0.0290740647, 0.00512610214};
  Tile e = exp(-abs(x)), total;
  for (double coefficient : llvm::reverse(kCoefficients)) {
    Tile term =
        filled(x.getBuilder(), x.getShape(), x.getElementType(), coefficient);
    total = total ? fma(total, e, term) : term;
  }
  return fma(total, e, max(x, 0.0));
}

Tile DeltaRuleInputs::activateGate(Tile g, Index head) const {
  if (!op.getALog())
    return g;
  // Its load would wait behind the branches of a GPU's softplus.
  Scalar rate = getRate(head);
  g = addBias(g, head);
  if (FloatAttr bound = op.getLowerBoundAttr())
    return sigmoid(g * -rate) * bound.getValueAsDouble();
  return (op.hasChannelGates() ? softplusByPolynomial(g) : softplus(g)) * rate;
}

Tile DeltaRuleInputs::getGateSlope(Tile g, Index head) const {
  if (!op.getALog())
    return filled(host.getBuilder(), g.getShape(), g.getElementType(), 1.0);
  if (!op.getLowerBoundAttr())
    return sigmoid(addBias(g, head)) * getRate(head);
  Scalar rate = getRate(head);
  return activateGate(g, head) * sigmoid(addBias(g, head) * rate) * -rate;
}

Tile DeltaRuleInputs::getRateSlope(Tile g, Tile activated, Index head) const {
  if (!op.getLowerBoundAttr())
    return activated;
  constexpr double kLargest = std::numeric_limits<float>::max();
  return getGateSlope(g, head) *
         min(max(addBias(g, head), -kLargest), kLargest);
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

SmallVector<Subscript, 4> DeltaRuleInputs::locateGates(const Chunk &chunk,
                                                       Index head) const {
  return op.hasChannelGates() ? chunk.at(head, getKeyColumns())
                              : chunk.at(head);
}

Tile DeltaRuleInputs::ofTokens(const Chunk &chunk, Tile x) {
  Tile exists = chunk.getMask();
  return select(x.getShape().size() == 1 ? exists
                                         : rows(exists, x.getShape()[1]),
                x, 0.0);
}

Gates DeltaRuleInputs::loadGates(const Chunk &chunk, Index head) const {
  return {load(host.get(op.getG()), locateGates(chunk, head)).toF32(),
          load(host.get(op.getBeta()), chunk.at(head)).toF32()};
}

Gates DeltaRuleInputs::getActivatedGates(const Chunk &chunk, Index head) const {
  Gates given = loadGates(chunk, head);
  Tile g = activateGate(given.g, head);
  // Those that do not exist have been loaded as zeros.
  g = max(op.getALog() ? ofTokens(chunk, g) : g, kLowestGate);
  // A GPU would otherwise activate a matrix anew for each use.
  return {op.hasChannelGates() && op.getALog() ? setAside(g) : g,
          ofTokens(chunk, activateBeta(given.beta))};
}

Gates DeltaRuleInputs::getWalkGates(const Chunk &chunk, Index head) const {
  Gates gates = getActivatedGates(chunk, head);
  // The fused backward divides by beta, and all walks must agree on the state.
  // Times a small gradient, this is still within the range of f32.
  constexpr double kLeastBeta = 0x1p-60;
  if (family.hasRoles)
    gates.beta = select(abs(gates.beta) < kLeastBeta, 0.0, gates.beta);
  return gates;
}

} // namespace gdn::build
