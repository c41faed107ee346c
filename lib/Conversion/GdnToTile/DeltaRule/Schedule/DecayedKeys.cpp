#include "DeltaRule/Schedule/DecayedKeys.h"

using namespace mlir;

namespace gdn::build {

static constexpr std::array kOperands{&KeyOperands::query, &KeyOperands::read,
                                      &KeyOperands::write};
static constexpr int64_t kCount = kOperands.size();

DecayedKeys::DecayedKeys(const DeltaRuleInputs &inputs, bool backward)
    : sequences(inputs.sequences), width(inputs.getKeyColumns().size),
      areRounded(!inputs.getOperandType().isF32()), backward(backward) {
  Host &host = inputs.host;
  int64_t heads = inputs.op.getValueHeads();
  terms = host.allocate({sequences.getBatchSize(), heads, sequences.getTokens(),
                         (areRounded ? 2 : 1) * kCount * width},
                        inputs.getOperandType());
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
  for (auto [number, operand] : llvm::enumerate(kOperands))
    store((operands.*operand).first, terms,
          locateTerm(chunk, head, int64_t(number)));
  store(factors.decay, decays, locateDecay(chunk, head));

  auto putFurther = [&](auto operand) {
    int64_t number = llvm::find(kOperands, operand) - kOperands.begin();
    store((operands.*operand).further(), terms,
          locateTerm(chunk, head, kCount + number));
    return Tiles();
  };
  const Reserve &reserve = factors.reserve;
  auto putKeys = [&] {
    // Otherwise only a state's update takes one.
    if (reserve || backward)
      putFurther(&KeyOperands::read);
    return putFurther(&KeyOperands::write);
  };
  if (reserve)
    reserve.whenCrowded({}, putKeys);
  else if (areRounded)
    putKeys();
  if (reserve && !backward)
    rarely(
        0.0 < reserve.anyOrthogonal,
        [&] { return putFurther(&KeyOperands::query); },
        [] { return Tiles(); });
}

void DecayedKeys::get(const Chunk &chunk, Index head, Factors &factors) const {
  KeyOperands &operands = factors.decayed.emplace();
  for (int64_t number = 0; number < kCount; ++number) {
    KeyOperand &operand = operands.*kOperands[number];
    operand.first = load(terms, locateTerm(chunk, head, number));
    if (areRounded)
      operand.further = [=, this] {
        return load(terms, locateTerm(chunk, head, kCount + number));
      };
  }
  factors.decay = load(decays, locateDecay(chunk, head));
}

} // namespace gdn::build
