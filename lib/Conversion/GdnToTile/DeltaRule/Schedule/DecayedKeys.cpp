#include "DeltaRule/Schedule/DecayedKeys.h"

using namespace mlir;

namespace gdn::build {

static constexpr std::array kOperands{&KeyOperands::query, &KeyOperands::read,
                                      &KeyOperands::write};

DecayedKeys::DecayedKeys(const DeltaRuleInputs &inputs, bool backward)
    : sequences(inputs.sequences), width(inputs.getKeyColumns().size) {
  Type type = inputs.getOperandType();
  if (!type.isF32())
    longer.push_back(&KeyOperands::write);
  if (!type.isF32() && backward)
    longer.push_back(&KeyOperands::read);
  Host &host = inputs.host;
  int64_t heads = inputs.op.getValueHeads();
  terms = host.allocate({sequences.getBatchSize(), heads, sequences.getTokens(),
                         (std::ssize(kOperands) + std::ssize(longer)) * width},
                        type);
  decays = host.allocate(
      {sequences.getPlaceCount(inputs.schedule.getChunk(), 1), heads, width},
      host.getBuilder().getF32Type());
}

DecayedKeys::Subscripts DecayedKeys::locateTerm(const Chunk &chunk, Index head,
                                                int64_t number) const {
  return chunk.inHead(head, Range{number * width, width, width});
}

DecayedKeys::Subscripts DecayedKeys::locateDecay(const Chunk &chunk,
                                                 Index head) const {
  return {sequences.getPlace(chunk, 1).number, head, Range{0, width, width}};
}

void DecayedKeys::put(const Chunk &chunk, Index head,
                      const Factors &factors) const {
  const KeyOperands &operands = *factors.decayed;
  int64_t number = 0;
  for (auto operand : kOperands)
    store((operands.*operand).first, terms, locateTerm(chunk, head, number++));
  store(factors.decay, decays, locateDecay(chunk, head));
  for (auto operand : longer)
    store((operands.*operand).further(), terms,
          locateTerm(chunk, head, number++));
}

void DecayedKeys::get(const Chunk &chunk, Index head, Factors &factors) const {
  KeyOperands &operands = factors.decayed.emplace();
  int64_t number = 0;
  for (auto operand : kOperands)
    (operands.*operand).first = load(terms, locateTerm(chunk, head, number++));
  factors.decay = load(decays, locateDecay(chunk, head));
  for (auto operand : longer)
    (operands.*operand).further = [this, chunk, head, term = number++] {
      return load(terms, locateTerm(chunk, head, term));
    };
}

} // namespace gdn::build
